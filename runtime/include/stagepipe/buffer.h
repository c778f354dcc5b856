#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace stagepipe {

// Bytes with shared ownership. Copying a Buffer never copies its bytes, so they are written only
// by whoever made it, before it is handed on.
class Buffer {
 public:
  Buffer() = default;

  // `bytes` stay valid for as long as `owner` lives.
  Buffer(std::shared_ptr<const void> owner, std::span<std::byte> bytes)
      : owner_(std::move(owner)), bytes_(bytes) {}

  // Takes the string's memory, which belongs to no pool.
  explicit Buffer(std::string text) {
    auto owner = std::make_shared<std::string>(std::move(text));
    bytes_ = std::as_writable_bytes(std::span(*owner));
    owner_ = std::move(owner);
  }

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] std::span<std::byte> span() const { return bytes_; }
  [[nodiscard]] std::string_view text() const { return {as<char>().data(), size()}; }

  template <class Element>
  [[nodiscard]] std::span<Element> as() const {
    return {reinterpret_cast<Element*>(data()), size() / sizeof(Element)};
  }

  // Part of these bytes; it keeps all of them alive.
  [[nodiscard]] Buffer slice(std::size_t offset, std::size_t count) const {
    return {owner_, bytes_.subspan(offset, count)};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::span<std::byte> bytes_;
};

}  // namespace stagepipe
