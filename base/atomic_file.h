#pragma once

#include <filesystem>
#include <string_view>

#include "base/descriptor.h"

namespace stagepipe {

// A file that appears at its path whole, or not at all. Until `commit` it has no name, so even
// SIGKILL leaves nothing behind; on file systems that lack O_TMPFILE it has a hidden one.
// It is on the disk before it has its name, and keeps the rights of a file that it replaces.
// A device, a pipe, and wherever stdout or stderr goes are written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);  // Throws `invalid` if it cannot be made.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

  // These throw `failed`.
  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::filesystem::path hidden_;  // Empty if written directly.
  bool is_unnamed_ = false;
  Descriptor descriptor_;
};

// Throws `invalid` if `path` holds anything but one of our own results in JSON.
void check_replaceable_by_json(const std::filesystem::path& path);

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace stagepipe
