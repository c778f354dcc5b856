#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <sys/stat.h>

#include "base/descriptor.h"
#include "stagepipe/buffer.h"

namespace stagepipe {

// An open file that can tell whether it has been written to since. Weights are mapped from their
// file and follow it, so every result is checked against this before it leaves a rank.
//
// While one exists, reading a mapping past the end of the file after a truncation gives zeros
// instead of SIGBUS; `check_unchanged` then keeps the result from being used.
class WatchedFile {
 public:
  explicit WatchedFile(
      std::filesystem::path path);  // Throws `invalid` unless it is a readable file.
  ~WatchedFile();
  WatchedFile(const WatchedFile&) = delete;
  WatchedFile& operator=(const WatchedFile&) = delete;

  [[nodiscard]] std::uint64_t size() const { return static_cast<std::uint64_t>(opened_.st_size); }

  // Up to `count` bytes: fewer at the end of the file.
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t count) const;

  // All of it, read-only. The result keeps `file` alive.
  [[nodiscard]] static Buffer map(std::shared_ptr<WatchedFile> file);

  // A hash of the size and of 256 evenly spaced pages. It tells models and checkpoints apart on
  // any machine without reading the weights, but is not proof that two files are equal.
  [[nodiscard]] std::uint64_t fingerprint();

  // The inode, size and times. They are equal on two hosts only if those share the file itself.
  [[nodiscard]] std::string stamp() const;

  // Call `fingerprint` first. Throws `model_changed`. Moving another file over its path is no
  // change: this one lives on.
  void check_unchanged();

  // Whether the path still leads to the file that was opened.
  [[nodiscard]] bool is_at_path() const;

  // The file that was opened, wherever the path now leads.
  void copy_to(const std::filesystem::path& path) const;

 private:
  [[nodiscard]] std::uint64_t sample_hash() const;

  std::filesystem::path path_;
  Descriptor descriptor_;
  struct stat opened_{};
  std::optional<std::uint64_t> fingerprint_;
  bool changed_ = false;
};

}  // namespace stagepipe
