#include "base/watched_file.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include <fcntl.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

// For each descriptor number, the size its file had when opened; 0 if it is not watched.
// A flat table, because a signal handler reads it.
std::array<std::atomic<off_t>, 16384> watched_sizes;
std::atomic<std::uintptr_t> page_bytes;
struct sigaction previous_bus_action;

bool any_truncated() {
  for (std::size_t number = 0; number < watched_sizes.size(); ++number) {
    struct stat now{};
    const off_t size = watched_sizes[number];
    if (size > 0 && fstat(static_cast<int>(number), &now) == 0 && now.st_size < size) return true;
  }
  return false;
}

// The file may have grown back by the time the handler looks, as it does under `cp`; but it then
// has been written to, and the retried read succeeds.
void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  static std::atomic<void*> last_retried;
  auto* address = static_cast<std::byte*>(info->si_addr);
  if (info->si_code == BUS_ADRERR) {
    std::byte* page = address - reinterpret_cast<std::uintptr_t>(address) % page_bytes;
    if (any_truncated() && mmap(page, page_bytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
      return;
    }
    if (last_retried.exchange(address) != address) return;
  }
  sigaction(SIGBUS, &previous_bus_action, nullptr);
  raise(SIGBUS);
}

// MPI sets its own handler as it starts, so this looks again for each file.
void install_bus_handler() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  page_bytes = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  struct sigaction action{};
  sigaction(SIGBUS, nullptr, &action);
  if (action.sa_sigaction == on_bus_error) return;
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &previous_bus_action);
}

void set_watched_size(const Descriptor& descriptor, off_t size) {
  const auto number = static_cast<std::size_t>(descriptor.get());
  if (number < watched_sizes.size()) watched_sizes[number] = size;
}

bool same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

}  // namespace

WatchedFile::WatchedFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_ || fstat(descriptor_.get(), &opened_) != 0) {
    const std::string reason = errno_text();
    fail(ErrorKind::invalid, "cannot open {}: {}", quote(path_.string()), reason);
  }
  if (!S_ISREG(opened_.st_mode)) {
    fail(ErrorKind::invalid, "{} is {}", quote(path_.string()),
         S_ISDIR(opened_.st_mode) ? "a folder; name the file inside it" : "not a regular file");
  }
  install_bus_handler();
  set_watched_size(descriptor_, opened_.st_size);
}

WatchedFile::~WatchedFile() { set_watched_size(descriptor_, 0); }

std::string WatchedFile::read(std::uint64_t offset, std::size_t count) const {
  std::string bytes(std::min<std::uint64_t>(count, size() - std::min(size(), offset)), '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t got = pread(descriptor_.get(), bytes.data() + done, bytes.size() - done,
                              static_cast<off_t>(offset + done));
    if (got > 0) {
      done += static_cast<std::size_t>(got);
    } else if (got == 0 || errno != EINTR) {
      const std::string reason = got == 0 ? "it shrank while it was being read" : errno_text();
      fail(ErrorKind::invalid, "cannot read {}: {}", quote(path_.string()), reason);
    }
  }
  return bytes;
}

Buffer WatchedFile::map(std::shared_ptr<WatchedFile> file) {
  const std::size_t size = file->size();
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file->descriptor_.get(), 0);
  if (start == MAP_FAILED) {
    const std::string reason = errno_text();
    fail(ErrorKind::failed, "cannot map {}: {}", quote(file->path_.string()), reason);
  }
  std::shared_ptr<void> owner(
      start, [file = std::move(file)](void* mapped) { munmap(mapped, file->size()); });
  return {std::move(owner), {static_cast<std::byte*>(start), size}};
}

std::uint64_t WatchedFile::fingerprint() {
  if (!fingerprint_) fingerprint_ = sample_hash();
  return *fingerprint_;
}

std::string WatchedFile::stamp() const {
  return fmt::format("{} {} {}.{} {}.{}", opened_.st_ino, opened_.st_size, opened_.st_mtim.tv_sec,
                     opened_.st_mtim.tv_nsec, opened_.st_ctim.tv_sec, opened_.st_ctim.tv_nsec);
}

std::uint64_t WatchedFile::sample_hash() const {
  constexpr std::uint64_t samples = 256;
  constexpr std::uint64_t sample_bytes = 4096;
  constexpr std::uint64_t fnv_prime = 0x100000001B3;
  std::uint64_t hash = 0xCBF29CE484222325 ^ size();
  const std::uint64_t stride = std::max(sample_bytes, size() / samples);
  for (std::uint64_t offset = 0; offset < size(); offset += stride) {
    for (const char byte : read(offset, sample_bytes)) {
      hash = (hash ^ static_cast<unsigned char>(byte)) * fnv_prime;
    }
  }
  return hash;
}

void WatchedFile::check_unchanged() {
  struct stat now{};
  changed_ = changed_ || fstat(descriptor_.get(), &now) != 0 || now.st_size != opened_.st_size ||
             !same_time(now.st_mtim, opened_.st_mtim);
  if (!changed_ && !same_time(now.st_ctim, opened_.st_ctim)) {
    // Either something harmless, like chmod, or a write that put the old time back (`cp -p`).
    changed_ = sample_hash() != fingerprint_;
    opened_ = now;
  }
  if (changed_) {
    fail(ErrorKind::model_changed,
         "{} was changed while in use; restart stagepipe, and next time move the new file into "
         "place instead of writing over the old one",
         quote(path_.string()));
  }
}

bool WatchedFile::is_at_path() const {
  struct stat there{};
  return stat(path_.c_str(), &there) == 0 && there.st_dev == opened_.st_dev &&
         there.st_ino == opened_.st_ino;
}

}  // namespace stagepipe
