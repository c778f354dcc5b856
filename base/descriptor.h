#pragma once

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

#include <sys/resource.h>
#include <unistd.h>

namespace stagepipe {

// Owns a file descriptor. A negative number means none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  // If false, `errno` says why.
  [[nodiscard]] bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t done = write(number_, bytes.data(), bytes.size());
      if (done < 0 && errno != EINTR) return false;
      bytes.remove_prefix(std::max<ssize_t>(done, 0));
    }
    return true;
  }

 private:
  int number_ = -1;
};

// Raises this process's limit, whose usual value is 1024, as far as it may. Returns the limit.
inline rlim_t allow_descriptors(rlim_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(count, limit.rlim_max));
  setrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace stagepipe
