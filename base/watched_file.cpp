#include "base/watched_file.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include <fcntl.h>
#include <sys/mman.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

// For each descriptor number, the size its file had when opened; 0 if it is not watched.
// A flat table, because a signal handler reads it.
std::array<std::atomic<off_t>, 16384> watched_sizes;
std::atomic<std::uintptr_t> page_bytes;
struct sigaction previous_bus_action;

// The inode of the file that is mapped there, or 0. It makes only calls that a handler may.
ino_t inode_at(std::uintptr_t address) {
  const Descriptor maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  std::array<char, 1024> piece{};
  std::array<std::uint64_t, 6> fields{};  // START-END RIGHTS OFFSET DEVICE INODE
  std::size_t field = 0;
  for (ssize_t got = 0; (got = read(maps.get(), piece.data(), piece.size())) > 0;) {
    for (const char letter : std::string_view(piece.data(), got)) {
      if (letter == '\n') {
        if (fields[0] <= address && address < fields[1]) return fields[5];
        fields = {};
        field = 0;
      } else if (letter == ' ' || (letter == '-' && field == 0)) {
        ++field;
      } else if (field < fields.size()) {
        fields[field] =
            fields[field] * (field == 5 ? 10 : 16) + (letter - (letter > '9' ? 'a' - 10 : '0'));
      }
    }
  }
  return 0;
}

enum class Mapped : std::uint8_t { other, watched, truncated };

Mapped what_is_at(const std::byte* address) {
  const ino_t inode = inode_at(reinterpret_cast<std::uintptr_t>(address));
  Mapped found = Mapped::other;
  for (std::size_t number = 0; number < watched_sizes.size(); ++number) {
    struct stat now{};
    const off_t size = watched_sizes[number];
    if (size > 0 && fstat(static_cast<int>(number), &now) == 0 && now.st_ino == inode)
      found = std::max(found, now.st_size < size ? Mapped::truncated : Mapped::watched);
  }
  return found;
}

void pass_on(int signal, siginfo_t* info, void* context) {
  if ((static_cast<unsigned>(previous_bus_action.sa_flags) & SA_SIGINFO) != 0) {
    previous_bus_action.sa_sigaction(signal, info, context);
  } else if (previous_bus_action.sa_handler != SIG_DFL &&
             previous_bus_action.sa_handler != SIG_IGN) {
    previous_bus_action.sa_handler(signal);
  } else {
    sigaction(SIGBUS, &previous_bus_action, nullptr);
    raise(SIGBUS);
  }
}

// The file may have grown back by the time the handler looks, as it does under `cp`; but it then
// has been written to, and the retried read succeeds.
void on_bus_error(int signal, siginfo_t* info, void* context) {
  static std::atomic<void*> last_retried;
  auto* address = static_cast<std::byte*>(info->si_addr);
  const Mapped mapped = info->si_code == BUS_ADRERR ? what_is_at(address) : Mapped::other;
  if (mapped != Mapped::other) {
    std::byte* page = address - reinterpret_cast<std::uintptr_t>(address) % page_bytes;
    if (mapped == Mapped::truncated &&
        mmap(page, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) != MAP_FAILED) {
      return;
    }
    if (last_retried.exchange(address) != address) return;
  }
  pass_on(signal, info, context);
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
         "{} was changed while in use; load it again or restart stagepipe, and next time move "
         "the new file into place instead of writing over the old one",
         quote(path_.string()));
  }
}

void WatchedFile::copy_to(const std::filesystem::path& path) const {
  constexpr std::size_t piece_bytes = 1U << 22U;
  AtomicFile copy(path);
  for (std::uint64_t offset = 0; offset < size(); offset += piece_bytes)
    copy.write(read(offset, piece_bytes));
  copy.commit();
}

bool WatchedFile::is_at_path() const {
  struct stat there{};
  return stat(path_.c_str(), &there) == 0 && there.st_dev == opened_.st_dev &&
         there.st_ino == opened_.st_ino;
}

}  // namespace stagepipe
