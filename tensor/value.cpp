#include "tensor/value.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

namespace stagepipe {

using StringLength = std::uint32_t;

std::optional<std::size_t> element_count(const Shape& shape) {
  constexpr std::size_t max_elements = std::size_t{1} << 48U;
  std::size_t count = 1;  // Of the dimensions that are not 0: strides must not overflow either.
  for (const std::int64_t size : shape) {
    if (size < 0 || static_cast<std::size_t>(size) > max_elements / count) return std::nullopt;
    if (size > 0) count *= static_cast<std::size_t>(size);
  }
  return std::ranges::contains(shape, 0) ? 0 : count;
}

std::size_t tensor_bytes(DataType type, std::size_t elements) {
  return (elements * element_bits(type) + 7) / 8;
}

std::string format_shape(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

void check_bytes(const Value& value) {
  const std::optional<std::size_t> count = element_count(value.shape);
  if (!count) fail(ErrorKind::invalid, "shape {} is not possible", format_shape(value.shape));
  if (value.type == DataType::string) {
    const std::size_t found = unpack_strings(value.bytes).size();
    if (found == *count) return;
    fail(ErrorKind::invalid, "shape {} needs {} strings, but there are {}",
         format_shape(value.shape), *count, found);
  }
  if (value.bytes.size() != tensor_bytes(value.type, *count)) {
    fail(ErrorKind::invalid, "{} of shape {} needs {} bytes, but there are {}", name_of(value.type),
         format_shape(value.shape), tensor_bytes(value.type, *count), value.bytes.size());
  }
  const auto is_neither = [](std::byte byte) { return byte > std::byte{1}; };
  if (value.type == DataType::boolean && std::ranges::any_of(value.bytes.span(), is_neither)) {
    fail(ErrorKind::invalid, "each BOOL byte must be 0 or 1");
  }
}

Buffer pack_strings(std::span<const std::string_view> strings, Pool& pool) {
  std::size_t total = 0;
  for (const std::string_view string : strings) {
    if (string.size() > std::numeric_limits<StringLength>::max()) {
      fail(ErrorKind::does_not_fit, "one string may hold 4 GiB at most");
    }
    total += sizeof(StringLength) + string.size();
  }
  Buffer packed = pool.allocate(total);
  char* next = packed.as<char>().data();
  for (const std::string_view string : strings) {
    const auto length = static_cast<StringLength>(string.size());
    std::memcpy(next, &length, sizeof length);
    next = std::ranges::copy(string, next + sizeof length).out;
  }
  return packed;
}

std::vector<std::string_view> unpack_strings(const Buffer& packed) {
  std::vector<std::string_view> strings;
  for (std::string_view rest = packed.text(); !rest.empty();) {
    StringLength length = 0;
    if (rest.size() >= sizeof length) std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() < sizeof length + length) {
      fail(ErrorKind::invalid, "string {} runs past the end of the data", strings.size());
    }
    strings.push_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  return strings;
}

Buffer copy_into(Pool& pool, std::string_view bytes) {
  Buffer copy = pool.allocate(bytes.size());
  std::ranges::copy(bytes, copy.as<char>().begin());
  return copy;
}

namespace {

// For values that belong to no session or rank. Each of its buffers keeps it alive.
Pool& loose_pool() {
  static const auto pool = std::make_shared<Pool>(Pool::Options{.max_idle_bytes = 0});
  return *pool;
}

}  // namespace

Value make_value(DataType type, Shape shape) {
  const std::optional<std::size_t> count = element_count(shape);
  if (!count || element_bits(type) == 0) {
    fail(ErrorKind::invalid, "make_value cannot make {} of shape {}", name_of(type),
         format_shape(shape));
  }
  Buffer bytes = loose_pool().allocate(tensor_bytes(type, *count));
  std::ranges::fill(bytes.span(), std::byte{0});
  return {type, std::move(shape), std::move(bytes)};
}

Value make_strings(Shape shape, const std::vector<std::string>& strings) {
  const std::vector<std::string_view> views(strings.begin(), strings.end());
  Value value{DataType::string, std::move(shape), pack_strings(views, loose_pool())};
  check_bytes(value);
  return value;
}

std::vector<std::string> strings_of(const Value& value) {
  if (value.type != DataType::string)
    fail(ErrorKind::invalid, "{} values are not strings", name_of(value.type));
  const std::vector<std::string_view> views = unpack_strings(value.bytes);
  return {views.begin(), views.end()};
}

Value from_integers(DataType type, Shape shape, std::span<const std::int64_t> integers) {
  Value value = make_value(type, std::move(shape));
  visit_element(type, [&]<class Element>() {
    check_invariant(value.bytes.as<Element>().size() == integers.size());
    std::ranges::transform(integers, value.bytes.as<Element>().begin(), [](std::int64_t integer) {
      using Wide = std::conditional_t<std::is_integral_v<Element>, std::int64_t, double>;
      return static_cast<Element>(static_cast<Wide>(integer));
    });
  });
  return value;
}

Value one_number(const ValueType& type, std::int64_t number) {
  return from_integers(type.element, Shape(type.dimensions ? type.dimensions->size() : 0, 1),
                       {&number, 1});
}

std::vector<double> to_doubles(const Value& value) {
  std::vector<double> doubles;
  visit_element(value.type, [&]<class Element>() {
    for (const Element element : value.bytes.as<const Element>())
      doubles.push_back(static_cast<double>(element));
  });
  return doubles;
}

namespace {

// Without a branch or a call, so that a row of logits takes vector instructions on any processor.
float widened(Half half) {
  const std::uint32_t magnitude = (half.bits & 0x7FFFU) << 13U;
  const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  const std::uint32_t infinity = magnitude >= 0x0F80'0000U ? 0x7F80'0000U : 0;
  return std::bit_cast<float>(finite | infinity | (half.bits & 0x8000U) << 16U);
}

}  // namespace

std::vector<float> to_floats(DataType type, const Buffer& bytes) {
  return visit_element(type, [&]<class Element>() {
    std::vector<float> floats(bytes.size() / sizeof(Element));
    std::ranges::transform(bytes.as<const Element>(), floats.begin(), [](Element element) {
      if constexpr (std::is_same_v<Element, Half>)
        return widened(element);
      else
        return static_cast<float>(static_cast<double>(element));
    });
    return floats;
  });
}

}  // namespace stagepipe
