#include "worker/weights/weight_range.h"

#include "base/error.h"
#include "base/sha256.h"

namespace stagepipe {

std::string read_range(const WatchedFile& file, const proto::WeightRange& range,
                       std::uint64_t begin, std::uint64_t count) {
  if (range.stride() == 0) return file.read(range.offset() + begin, count);
  std::string bytes;
  for (std::uint64_t next = begin; next < begin + count;) {
    const std::uint64_t column = next % range.row_bytes();
    const std::uint64_t part = std::min(range.row_bytes() - column, begin + count - next);
    bytes += file.read(range.offset() + next / range.row_bytes() * range.stride() + column, part);
    next += part;
  }
  return bytes;
}

std::string hash_range(const WatchedFile& file, const proto::WeightRange& range,
                       const std::stop_token& stop) {
  Sha256 hash;
  for (std::uint64_t begin = 0; begin < range.length(); begin += weight_chunk_bytes) {
    throw_if_stopped(stop);
    hash.add(read_range(file, range, begin, std::min(weight_chunk_bytes, range.length() - begin)));
  }
  return hash.finish();
}

}  // namespace stagepipe
