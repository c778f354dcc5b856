#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace stagepipe {

// Names a microbatch or a sequence: an unsigned 64-bit number, or a string. 42 and "42" differ.
class CorrelationId {
 public:
  static constexpr std::size_t max_string_bytes = 128;
  static constexpr std::size_t max_saved_bytes = 2 + max_string_bytes;

  CorrelationId() = default;
  explicit CorrelationId(std::uint64_t number) : value_(number) {}
  explicit CorrelationId(std::string_view text);  // Throws `invalid` past `max_string_bytes`.

  // False for 0 and "", which both mean none.
  [[nodiscard]] bool is_set() const;

  // Null if the id is of the other kind.
  [[nodiscard]] const std::uint64_t* number() const { return std::get_if<std::uint64_t>(&value_); }
  [[nodiscard]] const std::string* text() const { return std::get_if<std::string>(&value_); }

  // Writes flat bytes that mean the same in any process, and returns how many: a kind (0 number,
  // 1 string), a length, and that many bytes, little-endian for a number.
  [[nodiscard]] std::size_t save(std::span<std::byte, max_saved_bytes> destination) const;

  // Reads what `save` wrote, and ignores what follows. Throws `invalid` for other bytes.
  [[nodiscard]] static CorrelationId load(std::span<const std::byte> source);

  // The same, as a message holds them.
  [[nodiscard]] std::string saved() const;
  [[nodiscard]] static CorrelationId from_saved(std::string_view bytes) {
    return load(std::as_bytes(std::span(bytes)));
  }

  // A number as digits; a string in quotes.
  [[nodiscard]] std::string to_string() const;

  [[nodiscard]] std::size_t hash() const { return std::hash<decltype(value_)>{}(value_); }
  bool operator==(const CorrelationId&) const = default;

 private:
  std::variant<std::uint64_t, std::string> value_;
};

std::ostream& operator<<(std::ostream& stream, const CorrelationId& id);

}  // namespace stagepipe

template <>
struct std::hash<stagepipe::CorrelationId> {
  std::size_t operator()(const stagepipe::CorrelationId& id) const { return id.hash(); }
};
