#include "worker/weights/weight_cache.h"

#include <algorithm>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/host.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view draft_prefix = "stagepipe-draft-";

// Other programs name files after their hashes too, but do not leave them to their owner to read.
bool is_entry(const fs::directory_entry& file) {
  const std::string name = file.path().filename().string();
  std::error_code gone;
  return file.symlink_status(gone).permissions() == fs::perms::owner_read && name.size() == 64 &&
         name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool remove_unless_held(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 && unlink(path.c_str()) == 0;
}

// False if it was evicted between being opened and being locked.
bool lock_in_place(const Descriptor& file) {
  flock(file.get(), LOCK_SH);
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_nlink > 0;
}

}  // namespace

WeightCache::WeightCache(fs::path folder, std::uint64_t max_bytes)
    : folder_(folder.empty() ? cache_home() / "weights" : std::move(folder)),
      max_bytes_(max_bytes) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error)
    fail(ErrorKind::failed,
         "cannot make the weight cache {}: {}; choose another with --weight-cache-dir",
         quote(folder_.string()), error.message());
  folder_ = fs::canonical(folder_);
  allow_descriptors(65536);
}

bool WeightCache::hold(const std::string& sha256) {
  const fs::path path = folder_ / sha256;
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file || !lock_in_place(file) || Sha256::of_file(path) != sha256) return false;
  futimens(file.get(), nullptr);
  held_.push_back(std::move(file));
  return true;
}

void WeightCache::make_room(std::uint64_t bytes) const {
  struct Entry {
    fs::file_time_type used;
    fs::path path;
    std::uint64_t bytes = 0;
  };
  std::vector<Entry> entries;
  std::error_code gone;
  std::uint64_t total = bytes;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_, gone)) {
    const std::string name = file.path().filename().string();
    if (name.starts_with(draft_prefix)) remove_unless_held(file.path());
    const Entry entry{file.last_write_time(gone), file.path(), file.file_size(gone)};
    if (is_entry(file) && !gone) total += entries.emplace_back(entry).bytes;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  const auto is_short_of_disk = [&] {
    return bytes > 0 && fs::space(folder_, gone).available < bytes;
  };
  for (const Entry& entry : entries) {
    if ((total > max_bytes_ || is_short_of_disk()) && remove_unless_held(entry.path))
      total -= entry.bytes;
  }
  if (bytes > 0 && total > max_bytes_) {
    fail(ErrorKind::does_not_fit,
         "the weights in use need {} in the cache {}, which is capped at {}; raise "
         "--weight-cache-size",
         format_bytes(total), quote(folder_.string()), format_bytes(max_bytes_));
  }
}

void WeightCache::fail_to_write() const {
  const std::string reason = errno_text();
  fail(ErrorKind::failed,
       "cannot write to the weight cache {}: {}; make room, or choose another with "
       "--weight-cache-dir",
       quote(folder_.string()), reason);
}

WeightCache::Draft::Draft(WeightCache& cache, std::string sha256)
    : cache_(cache), sha256_(std::move(sha256)) {
  do {
    path_ = (cache.folder_ / draft_prefix).string() + "XXXXXX";
    file_ = Descriptor(mkostemp(path_.data(), O_CLOEXEC));
    if (!file_) cache.fail_to_write();
  } while (!lock_in_place(file_));
}

WeightCache::Draft::~Draft() {
  if (file_) unlink(path_.c_str());
}

void WeightCache::Draft::append(std::string_view bytes) {
  hash_.add(bytes);
  if (!file_.write_all(bytes)) cache_.fail_to_write();
}

// Nothing is synced: an entry that a power cut has damaged fails its check, and is fetched again.
void WeightCache::Draft::commit() {
  if (hash_.finish() != sha256_)
    fail(ErrorKind::failed, "a weight was damaged on its way from rank 0; start again");
  if (cache_.hold(sha256_)) return;  // Another rank on this host was quicker.
  fchmod(file_.get(), S_IRUSR);
  if (rename(path_.c_str(), (cache_.folder_ / sha256_).c_str()) != 0) cache_.fail_to_write();
  cache_.held_.push_back(std::move(file_));
}

}  // namespace stagepipe
