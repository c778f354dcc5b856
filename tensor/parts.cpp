#include "tensor/parts.h"

#include <algorithm>
#include <deque>

namespace stagepipe {

bool is_part_of(std::string_view part, std::string_view name) {
  return part.starts_with(name) && (part.size() == name.size() || part[name.size()] == '/');
}

// Three strings for each part: its name; its type's number and its shape; and its bytes.
Value pack_parts(const NamedValues& parts, Pool& pool) {
  std::deque<std::string> headers;
  std::vector<std::string_view> strings;
  for (const auto& [name, value] : parts) {
    std::string& header = headers.emplace_back(1, static_cast<char>(value.type));
    header.append(reinterpret_cast<const char*>(value.shape.data()),
                  value.shape.size() * sizeof(std::int64_t));
    strings.insert(strings.end(), {name, header, value.bytes.text()});
  }
  return {.type = parts_type, .bytes = pack_strings(strings, pool)};
}

Value gather_parts(const std::string& name, NamedValues& values, Pool& pool) {
  NamedValues parts;
  for (const auto& [part, value] : values) {
    if (is_part_of(part, name)) parts.push_back({part.substr(name.size()), value});
  }
  std::erase_if(values, [&](const NamedValue& value) { return is_part_of(value.name, name); });
  return parts.size() == 1 && parts.front().name.empty() ? parts.front().value
                                                         : pack_parts(parts, pool);
}

NamedValues unpack_parts(const std::string& name, const Value& value) {
  if (value.type != parts_type) return {{name, value}};
  const std::vector<std::string_view> strings = unpack_strings(value.bytes);
  NamedValues parts;
  for (std::size_t i = 0; i + 2 < strings.size(); i += 3) {
    const std::string_view header = strings[i + 1];
    Shape shape(header.size() / sizeof(std::int64_t));
    header.copy(reinterpret_cast<char*>(shape.data()), header.size() - 1, 1);
    // Copied, for alignment.
    parts.push_back({name + std::string(strings[i]),
                     {static_cast<DataType>(header.front()), std::move(shape),
                      Buffer(std::string(strings[i + 2]))}});
  }
  return parts;
}

}  // namespace stagepipe
