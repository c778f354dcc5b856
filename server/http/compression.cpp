#include "server/http/compression.h"

#include <algorithm>
#include <array>

#include <zlib.h>

#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_step_bytes = 1_GiB;  // zlib counts in 32 bits.
constexpr std::size_t deflate_bytes = 64_KiB;
constexpr int window_bits = 15;
constexpr int gzip_window_bits = window_bits + 16;

Bytef* zlib_bytes(void* bytes) { return static_cast<Bytef*>(bytes); }

// `bytes` are no more than `deflate_bytes`.
Buffer deflate_some(z_stream& stream, std::span<std::byte> bytes, int flush) {
  std::string result;
  std::array<char, 16384> room{};
  stream.next_in = zlib_bytes(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  do {
    stream.next_out = zlib_bytes(room.data());
    stream.avail_out = room.size();
    deflate(&stream, flush);
    result.append(room.data(), room.size() - stream.avail_out);
  } while (stream.avail_out == 0);
  return Buffer(std::move(result));
}

std::generator<Buffer> deflated(std::generator<Buffer> pieces, Coding coding) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                   coding == Coding::gzip ? gzip_window_bits : window_bits, 8,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> end(&stream, deflateEnd);
  for (const Buffer& piece : pieces) {
    for (std::size_t at = 0; at < piece.size(); at += deflate_bytes) {
      co_yield deflate_some(
          stream, piece.span().subspan(at, std::min(deflate_bytes, piece.size() - at)), Z_NO_FLUSH);
    }
  }
  co_yield deflate_some(stream, {}, Z_FINISH);
}

}  // namespace

Coding coding_named(std::string_view name) {
  const std::string word = lowercase(trim(name));
  if (word.empty() || word == "identity") return Coding::identity;
  if (word == "gzip" || word == "x-gzip") return Coding::gzip;
  if (word == "deflate") return Coding::deflate;
  fail(ErrorKind::unsupported, "Content-Encoding {} is not supported; use gzip, deflate or none",
       quote(name));
}

Coding preferred_coding(std::string_view accepted) {
  Coding best = Coding::identity;
  double best_weight = 0;
  for (const std::string_view entry : split(accepted, ',')) {
    const std::string name = lowercase(trim(entry.substr(0, entry.find(';'))));
    const double weight =
        entry.contains('=')
            ? parse_number<double>(trim(entry.substr(entry.find('=') + 1))).value_or(0)
            : 1;
    if (weight <= best_weight || (name != "gzip" && name != "deflate" && name != "identity"))
      continue;
    best = coding_named(name);
    best_weight = weight;
  }
  return best;
}

Buffer decompress(const Buffer& body, Coding coding, std::uint64_t max_bytes, Pool& pool) {
  z_stream stream{};
  if (inflateInit2(&stream, coding == Coding::gzip ? gzip_window_bits : window_bits) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> end(&stream, inflateEnd);
  Buffer plain;
  std::size_t read = 0;
  std::size_t filled = 0;
  for (int status = Z_OK; status != Z_STREAM_END || read < body.size();) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // A gzip file may have several members.
    if (filled == plain.size()) {
      const std::optional<Buffer> larger = pool.try_allocate(
          std::min<std::uint64_t>(2 * std::max({filled, body.size(), 4096UZ}), max_bytes + 1));
      if (!larger) throw std::bad_alloc();
      std::ranges::copy(plain.span(), larger->data());
      plain = *larger;
    }
    stream.next_in = zlib_bytes(body.data() + read);
    stream.avail_in = static_cast<uInt>(std::min(body.size() - read, max_step_bytes));
    stream.next_out = zlib_bytes(plain.data() + filled);
    stream.avail_out = static_cast<uInt>(std::min(plain.size() - filled, max_step_bytes));
    status = inflate(&stream, Z_NO_FLUSH);
    read = stream.next_in - zlib_bytes(body.data());
    filled = stream.next_out - zlib_bytes(plain.data());
    if (filled > max_bytes)
      fail(ErrorKind::does_not_fit,
           "uncompressed, the body is larger than {}; send less, or raise --max-body-bytes",
           format_bytes(max_bytes));
    if (status != Z_OK && status != Z_STREAM_END) {
      fail(ErrorKind::invalid, "the body is not what its Content-Encoding says: {}",
           stream.msg != nullptr ? stream.msg : "it is cut short");
    }
  }
  return plain.slice(0, filled);
}

HttpReply compress(HttpReply reply, Coding coding) {
  if (coding == Coding::identity) return reply;
  reply.headers.emplace_back("Content-Encoding", coding == Coding::gzip ? "gzip" : "deflate");
  reply.body = deflated(std::move(reply.body), coding);
  reply.body_bytes.reset();
  return reply;
}

}  // namespace stagepipe
