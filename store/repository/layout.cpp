#include "store/repository/layout.h"

#include <algorithm>
#include <csignal>
#include <set>

#include <fcntl.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

constexpr int max_model_entries = 10'000;

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

// In order of name, without the hidden ones, which is how tools name what they have not finished.
std::set<fs::path> entries_of(const fs::path& folder) {
  std::set<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    if (!is_hidden(entry->path())) entries.insert(entry->path());
  }
  if (error)
    fail(ErrorKind::invalid, "cannot read {}: {}", quote(folder.string()), error.message());
  return entries;
}

// The kernel refuses a lease to read while anyone may write. Where it gives none at all, as for
// another user's file, this cannot tell.
bool is_open_for_writing(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  fcntl(file.get(), F_SETSIG,
        SIGURG);  // For a writer that comes just now. It is ignored by default.
  return fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

fs::path path_within(const fs::path& root, const fs::path& folder, const std::string& relative) {
  fs::path path = folder / relative;
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  if (relative.contains('\0') || (!error && std::ranges::mismatch(root, real).in1 != root.end())) {
    fail(ErrorKind::invalid, "{} leads out of the repository; copy it in, or make a hard link",
         quote(path.string()));
  }
  if (error || !fs::exists(real, error))
    fail(ErrorKind::invalid, "{} is missing", quote(path.string()));
  return path;
}

class Stamper {
 public:
  Stamper(const fs::path& root, ModelSnapshot& snapshot) : root_(root), snapshot_(snapshot) {}

  // Of a file, or of all in a folder.
  std::string stamp(const fs::path& path) {
    if (++count_ > max_model_entries) {
      fail(ErrorKind::invalid, "{} holds over {} files, or a link to itself",
           quote(snapshot_.folder.string()), max_model_entries);
    }
    struct stat facts{};
    if (stat(path.c_str(), &facts) != 0) return "";
    std::ignore = path_within(root_, path.parent_path(), path.filename());
    if (S_ISDIR(facts.st_mode)) {
      std::string all;
      for (const fs::path& entry : entries_of(path)) all += stamp(entry);
      return all;
    }
    if (!S_ISREG(facts.st_mode)) return "";
    if (is_open_for_writing(path)) snapshot_.written_file = path;
    return fmt::format("{} {} {} {}.{}\n", path.string(), facts.st_ino, facts.st_size,
                       facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
  }

 private:
  const fs::path& root_;
  ModelSnapshot& snapshot_;
  int count_ = 0;
};

}  // namespace

std::vector<std::string> model_names_in(const fs::path& root) {
  std::vector<std::string> names;
  for (const fs::path& entry : entries_of(root)) {
    if (std::error_code missing;
        fs::is_directory(entry, missing) && entry.filename() != "lost+found")
      names.push_back(entry.filename().string());
  }
  return names;
}

ModelSnapshot look_at_model(const fs::path& repository, const std::string& name) {
  if (!std::ranges::contains(model_names_in(repository), name))
    fail(ErrorKind::not_found, "the repository has no model {}", quote(name));
  const fs::path root = fs::canonical(repository);
  ModelSnapshot snapshot{.folder = root / name};
  std::ignore = path_within(root, root, name);
  Stamper stamper(root, snapshot);
  std::string shared;
  for (const fs::path& entry : entries_of(snapshot.folder)) {
    const auto number = parse_number<std::uint64_t>(entry.filename().string());
    if (std::error_code missing;
        number && std::to_string(*number) == entry.filename() && fs::is_directory(entry, missing))
      snapshot.versions[*number] = {entry, stamper.stamp(entry)};
    else
      shared += stamper.stamp(entry);
  }
  for (auto& [number, version] : snapshot.versions) version.stamp += shared;
  return snapshot;
}

fs::path file_of_model(const ModelSnapshot& model, const fs::path& folder,
                       const std::string& relative) {
  fs::path path = path_within(model.folder.parent_path(), folder, relative);
  // Only there has each file been looked at. A step up counts as hidden.
  if (fs::path(relative).is_absolute() ||
      std::ranges::any_of(fs::path(relative),
                          [](const fs::path& step) { return step != "." && is_hidden(step); })) {
    fail(ErrorKind::invalid, "{} must be a path down from {}, with no hidden folder in it",
         quote(relative), quote(folder.string()));
  }
  return path;
}

}  // namespace stagepipe
