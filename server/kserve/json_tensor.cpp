#include "server/kserve/json_tensor.h"

#include <cmath>
#include <cstdlib>

#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

namespace json = simdjson::ondemand;

constexpr int max_nesting = 64;

template <class Visitor>
void for_each_element(json::array array, const Visitor& visit, int depth = 0) {
  if (depth > max_nesting)
    fail(ErrorKind::invalid, "data is nested more than {} deep", max_nesting);
  for (json::value element : array) {
    if (element.raw_json_token().starts_with('[')) {
      for_each_element(element.get_array(), visit, depth + 1);
    } else {
      visit(element);
    }
  }
}

std::optional<double> parse_double(std::string_view token) {
  double number = 0;
  const auto [end, error] = std::from_chars(token.begin(), token.end(), number);
  if (token.empty() || end != token.end()) return std::nullopt;
  if (error == std::errc{}) return number;
  const double rounded = std::strtod(std::string(token).c_str(), nullptr);  // Too small is just 0.
  return std::isinf(rounded) ? std::nullopt : std::optional(rounded);
}

template <class Element>
std::optional<Element> parse_element(std::string_view token) {
  if constexpr (std::is_same_v<Element, bool>) {
    if (token == "true" || token == "1") return true;
    if (token == "false" || token == "0") return false;
  } else if constexpr (std::is_integral_v<Element>) {
    if (const std::optional<Element> exact = parse_number<Element>(token)) return exact;
    const std::optional<double> number = parse_double(token);
    if (number && *number == std::trunc(*number) && std::fabs(*number) < 0x1p53 &&
        std::in_range<Element>(static_cast<std::int64_t>(*number))) {
      return static_cast<Element>(*number);
    }
  } else if (const std::optional<double> number = parse_double(token)) {
    const auto element = static_cast<Element>(*number);
    if (std::isinf(static_cast<double>(element)) == std::isinf(*number)) return element;
  }
  return std::nullopt;
}

void check_count(std::size_t found, std::size_t needed, const Shape& shape) {
  if (found == needed) return;
  fail(ErrorKind::invalid, "data has {}, but shape {} needs {}", count_of(found, "value"),
       format_shape(shape), needed);
}

Buffer read_strings(json::array data, const Shape& shape, std::size_t needed, Pool& pool) {
  std::vector<std::string_view> strings;
  for_each_element(data, [&](json::value element) {
    if (!element.raw_json_token().starts_with('"')) {
      fail(ErrorKind::invalid, "data[{}] is not a string, which BYTES needs", strings.size());
    }
    strings.push_back(element.get_string());
  });
  check_count(strings.size(), needed, shape);
  return pack_strings(strings, pool);
}

}  // namespace

Buffer read_json_tensor(json::array data, DataType type, const Shape& shape, std::size_t json_bytes,
                        Pool& pool) {
  const std::size_t needed = element_count(shape).value_or(0);
  if (type == DataType::string) return read_strings(data, shape, needed, pool);
  if (!is_number(type))
    fail(ErrorKind::invalid, "JSON cannot carry {}; send it with binary_data_size", name_of(type));
  return visit_element(type, [&]<class Element>() {
    // A shape that the text is too short to fill gets no memory; its values are only counted.
    Buffer bytes = pool.allocate(needed <= json_bytes / 2 ? needed * sizeof(Element) : 0);
    const std::span<Element> elements = bytes.as<Element>();
    std::size_t index = 0;
    for_each_element(data, [&](json::value element) {
      const std::string_view token = trim(element.raw_json_token());
      const std::optional<Element> parsed = parse_element<Element>(token);
      if (!parsed) {
        fail(ErrorKind::invalid, "data[{}] is {}, which {} cannot hold", index, quote(token),
             name_of(type));
      }
      if (index < elements.size()) elements[index] = *parsed;
      ++index;
    });
    check_count(index, needed, shape);
    return bytes;
  });
}

}  // namespace stagepipe
