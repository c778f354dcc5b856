#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace stagepipe::jinja {

// A string whose bytes are each marked as a user's or not. Copies and parts share their bytes, and
// adding to the end takes amortised time in what is added, even while copies exist.
// Threads may share one that came straight from the constructor.
class String {
 public:
  static constexpr std::size_t npos = std::string_view::npos;

  String() = default;
  explicit String(std::string_view bytes, bool from_user = false) { append(bytes, from_user); }

  [[nodiscard]] std::string_view view() const { return {bytes_, size_}; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] bool from_user(std::size_t offset) const;
  [[nodiscard]] String part(std::size_t offset, std::size_t size = npos) const;

  void append(std::string_view bytes, bool from_user = false);
  void append(const String& other);

 private:
  struct Storage;

  // Returns where the added bytes go.
  char* extend(std::size_t added);

  std::shared_ptr<Storage> storage_;
  char* bytes_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace stagepipe::jinja
