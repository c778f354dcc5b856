#include "store/files/result_lines.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

std::string start_of_result(std::string_view id) { return fmt::format(R"({{"id":"{})", id); }

}  // namespace

ResultLines::ResultLines(std::filesystem::path path) : path_(std::move(path)) {
  if (std::error_code missing; !std::filesystem::is_regular_file(path_, missing)) return;
  old_.open(path_, std::ios::binary);
  const std::string ours = start_of_result(id_start);
  std::string start(ours.size(), '\0');
  if (!std::filesystem::is_empty(path_) &&
      (!old_.read(start.data(), std::ssize(start)) || start != ours)) {
    fail(
        ErrorKind::invalid,
        "writing {} would replace a file that is not stagepipe's results; choose another --output, "
        "or remove it",
        quote(path_.string()));
  }
  old_.seekg(0);
}

std::optional<std::string> ResultLines::keep(std::string_view id) {
  std::string line;
  // After a crash, a file may end early, or have zeros for its last writes.
  if (!std::getline(old_, line) || old_.eof() || line.contains('\0')) return std::nullopt;
  if (!line.starts_with(start_of_result(id) + '"')) {
    other_id_ = line.substr(0, line.find(','));
    return std::nullopt;
  }
  kept_bytes_ += line.size() + 1;
  return line;
}

void ResultLines::begin() {
  file_ = Descriptor(path_.empty()
                         ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                         : open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_ || (old_.is_open() && ftruncate(file_.get(), static_cast<off_t>(kept_bytes_)) != 0))
    fail_to_write();
}

void ResultLines::write(std::string_view id, std::string_view other_members) {
  if (!file_.write_all(fmt::format("{}\",{}}}\n", start_of_result(id), other_members)))
    fail_to_write();
}

void ResultLines::finish() {
  if (fsync(file_.get()) != 0 && errno != EINVAL) fail_to_write();
}

void ResultLines::fail_to_write() const {
  const std::string reason = errno_text();
  if (path_.empty()) fail(ErrorKind::failed, "cannot write to stdout: {}", reason);
  fail(ErrorKind::failed, "cannot write {}: {}; mend that, and go on with --resume",
       quote(path_.string()), reason);
}

}  // namespace stagepipe
