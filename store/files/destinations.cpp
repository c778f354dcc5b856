#include "store/files/destinations.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <sys/stat.h>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {

void check_destinations(const std::vector<std::filesystem::path>& destinations,
                        const ModelSource& source, const PlanChoices& choices,
                        std::vector<std::filesystem::path> also_read) {
  namespace fs = std::filesystem;
  if (std::ranges::all_of(destinations, &fs::path::empty)) return;
  also_read.append_range(files_of_model(choices));
  also_read.append_range(source.op_libraries);
  also_read.append_range(choices.text_files | std::views::values);
  also_read.insert(also_read.end(), {source.plan, source.cluster, choices.config.file});
  std::map<std::pair<dev_t, ino_t>, fs::path> read;
  struct stat file{};
  for (const fs::path& path : also_read) {
    if (stat(path.c_str(), &file) == 0) read.emplace(std::pair(file.st_dev, file.st_ino), path);
  }
  std::set<fs::path> written;
  for (const fs::path& path : destinations) {
    const bool exists = stat(path.c_str(), &file) == 0;
    if (path.empty() || (exists && !S_ISREG(file.st_mode))) continue;
    if (const auto found = read.find({file.st_dev, file.st_ino}); exists && found != read.end()) {
      fail(ErrorKind::invalid, "writing {} would replace input {}; choose another name",
           quote(path.string()), quote(found->second.string()));
    }
    if (std::error_code unreadable;
        !written.insert(fs::weakly_canonical(fs::absolute(path), unreadable)).second && !unreadable)
      fail(ErrorKind::invalid,
           "two results would both be written to {}; give each a name of its own",
           quote(path.string()));
  }
}

}  // namespace stagepipe
