#include "text/template/marked_string.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/template/budget.h"

namespace stagepipe::jinja {

// Each byte's mark lies `capacity` after it. What has been written never changes or moves.
struct String::Storage {
  explicit Storage(std::size_t size) : capacity(size), start(Counted<char>().allocate(2 * size)) {}
  ~Storage() { Counted<char>().deallocate(start, 2 * capacity); }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::size_t capacity;
  char* start;
  std::size_t used = 0;
};

bool String::from_user(std::size_t offset) const {
  return bytes_[storage_->capacity + offset] != 0;
}

String String::part(std::size_t offset, std::size_t size) const {
  String result = *this;
  result.bytes_ += offset;
  result.size_ = std::min(size, size_ - offset);
  return result;
}

void String::append(std::string_view bytes, bool from_user) {
  if (bytes.empty()) return;
  char* place = extend(bytes.size());
  std::memcpy(place, bytes.data(), bytes.size());
  std::memset(place + storage_->capacity, from_user ? 1 : 0, bytes.size());
}

void String::append(const String& other) {
  if (empty()) return void(*this = other);
  if (other.empty()) return;
  const std::size_t added = other.size_;
  char* place = extend(added);
  std::memcpy(place, other.bytes_, added);
  std::memcpy(place + storage_->capacity, other.bytes_ + other.storage_->capacity, added);
}

char* String::extend(std::size_t added) {
  const std::size_t size = size_ + added;
  if (size > max_string_bytes)
    fail(ErrorKind::does_not_fit, "a string is longer than {} MiB", max_string_bytes >> 20);
  spend_on_bytes(added + 4);
  if (!storage_ || bytes_ + size_ != storage_->start + storage_->used ||
      added > storage_->capacity - storage_->used) {
    // The first storage has no room to spare, so nothing ever writes to that of a shared literal.
    auto larger = std::allocate_shared<Storage>(
        Counted<Storage>(), empty() ? size : std::min(2 * size, max_string_bytes));
    if (!empty()) {
      std::memcpy(larger->start, bytes_, size_);
      std::memcpy(larger->start + larger->capacity, bytes_ + storage_->capacity, size_);
    }
    larger->used = size_;
    bytes_ = larger->start;
    storage_ = std::move(larger);
  }
  storage_->used += added;
  return bytes_ + std::exchange(size_, size);
}

}  // namespace stagepipe::jinja
