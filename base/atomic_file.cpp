#include "base/atomic_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <random>

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/watched_file.h"
#include "base/words.h"

namespace stagepipe {

namespace fs = std::filesystem;

namespace {

// The descriptor, if this is where stdout or stderr goes.
std::optional<int> own_stream(const fs::path& path) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (std::error_code missing;
        fs::equivalent(path, fmt::format("/proc/self/fd/{}", stream), missing))
      return stream;
  }
  return std::nullopt;
}

// Where its links lead, whether or not anything is there.
fs::path final_target(fs::path path) {
  constexpr int max_links = 40;
  std::error_code missing;
  for (int links = 0; links < max_links && fs::is_symlink(path, missing); ++links)
    path = path.parent_path() / fs::read_symlink(path);
  return path;
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  struct stat old{};
  const bool replaces = stat(path.c_str(), &old) == 0;
  const mode_t mode = replaces ? 0600 : 0666;
  std::error_code ignored;
  if (const std::optional<int> stream = own_stream(path)) {
    descriptor_ = Descriptor(fcntl(*stream, F_DUPFD_CLOEXEC, 0));
  } else if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    descriptor_ = Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    path_ = final_target(path);
    const fs::path folder = fs::absolute(path_).parent_path();
    hidden_ = folder / fmt::format(".stagepipe-{:08x}", std::random_device()());
    descriptor_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    is_unnamed_ = static_cast<bool>(descriptor_);
    if (!is_unnamed_)
      descriptor_ =
          Descriptor(open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  }
  if (!descriptor_) {
    const std::string reason = errno_text();
    fail(ErrorKind::invalid, "cannot write {}: {}", quote(path.string()), reason);
  }
  if (replaces && !hidden_.empty()) {
    // If the group cannot stay, its rights must not pass to another.
    const bool has_group = fchown(descriptor(), old.st_uid, old.st_gid) == 0 ||
                           fchown(descriptor(), static_cast<uid_t>(-1), old.st_gid) == 0;
    fchmod(descriptor(), old.st_mode & (has_group ? 0777U : 0707U));
  }
}

AtomicFile::~AtomicFile() {
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!descriptor_.write_all(bytes)) fail_to_write();
}

void AtomicFile::commit() {
  if (hidden_.empty()) return;
  if (fdatasync(descriptor()) != 0 && errno != EINVAL) fail_to_write();
  if (is_unnamed_) {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor());
    const auto link_as = [&](const fs::path& name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(path_)) return;
    if (!link_as(hidden_)) fail_to_write();  // Only `rename` can replace a file.
  }
  if (std::rename(hidden_.c_str(), path_.c_str()) != 0) fail_to_write();
}

void AtomicFile::fail_to_write() const {
  const std::string reason = errno_text();
  fail(ErrorKind::failed, "cannot write {}: {}", quote(path_.string()), reason);
}

void check_replaceable_by_json(const fs::path& path) {
  std::error_code missing;
  if (!fs::is_regular_file(path, missing) || own_stream(path)) return;
  // The first key of a plan, a report, a profile and a trace.
  constexpr std::array ours{R"({"format_version":)", R"({"ranks":)", R"({"nodes":)",
                            R"({"displayTimeUnit":)"};
  std::string start = WatchedFile(path).read(0, 64);
  std::erase_if(start, [](char letter) { return letter <= ' ' || letter > '~'; });
  if (fs::is_empty(path) ||
      std::ranges::any_of(ours, [&](const char* key) { return start.starts_with(key); }))
    return;
  fail(ErrorKind::invalid,
       "writing {} would replace a file that stagepipe did not write; choose another name, or "
       "remove it",
       quote(path.string()));
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace stagepipe
