#include "store/arrays/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/printable.h"
#include "base/utf8.h"
#include "base/words.h"

namespace stagepipe {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct NumpyType {
  std::string_view code;
  DataType type{};
};
constexpr auto numpy_types = std::to_array<NumpyType>({
    {"b1", DataType::boolean},
    {"f2", DataType::fp16},
    {"f4", DataType::fp32},
    {"f8", DataType::fp64},
    {"i1", DataType::int8},
    {"i2", DataType::int16},
    {"i4", DataType::int32},
    {"i8", DataType::int64},
    {"u1", DataType::uint8},
    {"u2", DataType::uint16},
    {"u4", DataType::uint32},
    {"u8", DataType::uint64},
});

struct Header {
  char kind = 0;  // NumPy's letter.
  DataType type = DataType::string;
  std::size_t item_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  std::size_t data_offset = 0;
};

[[noreturn]] void fail_damaged() {
  fail(ErrorKind::invalid, "it is not a NumPy array, or is damaged");
}

// The header is a Python dictionary with three known keys. This is the text after one of them.
std::string_view after_key(std::string_view dictionary, std::string_view key) {
  const std::size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) fail_damaged();
  return trim(dictionary.substr(colon + 1));
}

void read_type(std::string_view text, Header& header) {
  const std::string_view name = text.substr(0, text.find_first_of("'\"", 1));
  const std::string_view code = name.substr(std::min<std::size_t>(name.size(), 2));
  const auto* known = std::ranges::find(numpy_types, code, &NumpyType::code);
  const bool is_text = code.starts_with('U') || code.starts_with('S');
  const auto width =
      parse_number<std::uint32_t>(code.substr(std::min<std::size_t>(code.size(), 1)));
  if (!width || *width == 0 || (known == numpy_types.end() && !is_text)) {
    fail(ErrorKind::invalid,
         "its dtype {} is not a number, bool or fixed-width string; convert it with astype()",
         quote(code));
  }
  header.kind = code.front();
  header.big_endian = name[1] == '>';
  header.item_bytes = *width * std::size_t{header.kind == 'U' ? 4U : 1U};
  if (!is_text) header.type = known->type;
}

Header read_header(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < 12) fail_damaged();
  const std::size_t length_bytes = file[magic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &file[8], length_bytes);
  Header header{.data_offset = 8 + length_bytes + length};
  if (header.data_offset > file.size()) fail_damaged();
  const std::string_view dictionary = file.substr(8 + length_bytes, length);
  read_type(after_key(dictionary, "descr"), header);
  header.fortran_order = after_key(dictionary, "fortran_order").starts_with("True");
  const std::string_view shape = after_key(dictionary, "shape");
  if (!shape.starts_with('(')) fail_damaged();
  for (const std::string_view size : split(shape.substr(1, shape.find(')') - 1), ',')) {
    if (!trim(size).empty())
      header.shape.push_back(parse_number<std::int64_t>(trim(size)).value_or(-1));
  }
  return header;
}

// Row-major and little-endian.
Buffer rearrange(std::string_view data, const Header& header, Pool& pool) {
  const std::size_t count = data.size() / header.item_bytes;
  Buffer result = pool.allocate(data.size());
  for (std::size_t index = 0; index < count; ++index) {
    std::size_t source = header.fortran_order ? 0 : index;
    for (std::size_t axis = header.shape.size(), rest = index;
         header.fortran_order && axis-- > 0;) {
      source = source * header.shape[axis] + rest % header.shape[axis];
      rest /= header.shape[axis];
    }
    std::memcpy(result.data() + index * header.item_bytes, &data[source * header.item_bytes],
                header.item_bytes);
  }
  const std::size_t word = header.kind == 'U' ? 4 : header.item_bytes;
  for (std::size_t at = 0; header.big_endian && header.kind != 'S' && at < data.size();
       at += word) {
    std::ranges::reverse(result.span().subspan(at, word));
  }
  return result;
}

// Each is padded with zeros to the width of the longest.
Buffer decode_strings(const Buffer& data, const Header& header, Pool& pool) {
  std::vector<std::string> strings;
  for (std::size_t at = 0; at < data.size(); at += header.item_bytes) {
    const Buffer item = data.slice(at, header.item_bytes);
    std::string text =
        header.kind == 'U' ? to_utf8(item.as<const char32_t>()) : std::string(item.text());
    text.erase(text.find_last_not_of('\0') + 1);
    strings.push_back(std::move(text));
  }
  return pack_strings(std::vector<std::string_view>(strings.begin(), strings.end()), pool);
}

std::pair<std::string, Buffer> encode_strings(const Buffer& packed) {
  const std::vector<std::string_view> strings = unpack_strings(packed);
  const bool unicode = std::ranges::all_of(strings, is_utf8);
  std::vector<std::string> items;
  std::size_t width = unicode ? 4 : 1;
  for (const std::string_view string : strings) {
    if (string.ends_with('\0')) {
      fail(ErrorKind::unsupported,
           "a string ends in NUL, which NumPy would take for padding and drop; use `serve`, whose "
           "replies keep it");
    }
    const std::u32string wide = unicode ? from_utf8(string) : U"";
    items.emplace_back(
        unicode ? std::string_view(reinterpret_cast<const char*>(wide.data()), 4 * wide.size())
                : string);
    width = std::max(width, items.back().size());
  }
  std::string data;
  for (const std::string& item : items) data.append(item).append(width - item.size(), '\0');
  return {unicode ? fmt::format("U{}", width / 4) : fmt::format("S{}", width),
          Buffer(std::move(data))};
}

std::pair<std::string, Buffer> encode_data(const Value& value) {
  const auto* known = std::ranges::find(numpy_types, value.type, &NumpyType::type);
  if (known != numpy_types.end()) return {std::string(known->code), value.bytes};
  if (value.type == DataType::string) return encode_strings(value.bytes);
  if (element_bits(value.type) == 8) return {"u1", value.bytes};
  if (value.type != DataType::bf16)
    fail(ErrorKind::unsupported, "NumPy has no type for {}", name_of(value.type));
  std::string widened;
  for (std::size_t at = 0; at < value.bytes.size(); at += 2)
    widened.append(2, '\0').append(value.bytes.text().substr(at, 2));
  return {"f4", Buffer(std::move(widened))};
}

}  // namespace

Value decode_npy(const Buffer& file, Pool& pool) {
  const Header header = read_header(file.text());
  Buffer data = file.slice(header.data_offset, file.size() - header.data_offset);
  if (data.size() % header.item_bytes != 0 ||
      element_count(header.shape) != data.size() / header.item_bytes) {
    fail(ErrorKind::invalid,
         "it is truncated or damaged: its {} bytes of data do not make shape {}", data.size(),
         format_shape(header.shape));
  }
  if (header.fortran_order || header.big_endian || header.data_offset % 16 != 0)
    data = rearrange(data.text(), header, pool);
  return {header.type, header.shape,
          header.type == DataType::string ? decode_strings(data, header, pool) : data};
}

Npy encode_npy(const Value& value) {
  auto [code, data] = encode_data(value);
  std::string dictionary =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': (", code);
  for (const std::int64_t size : value.shape) dictionary += fmt::format("{},", size);
  dictionary += ")}";
  // The data starts at a multiple of 64, after the magic, the version, a length and a newline.
  dictionary.append(63 - (magic.size() + 4 + dictionary.size()) % 64, ' ').append("\n");
  const std::string version_and_length{1, 0, static_cast<char>(dictionary.size() % 256),
                                       static_cast<char>(dictionary.size() / 256)};
  return {std::string(magic) + version_and_length + dictionary, std::move(data)};
}

}  // namespace stagepipe
