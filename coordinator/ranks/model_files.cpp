#include "coordinator/ranks/model_files.h"

#include <algorithm>
#include <ranges>

#include <spdlog/spdlog.h>

#include "base/printable.h"

namespace stagepipe {

void ModelFiles::open(const SizedModel& model) {
  const Model& stored = model.graph.model();
  std::list<WatchedFile> files;
  entries_.clear();
  for (const auto& [location, fingerprint] : stored.files) {
    WatchedFile& file = files.emplace_back(stored.folder / location);
    if (file.fingerprint() != fingerprint)
      fail(ErrorKind::model_changed, "{} was changed while it was being read", quote(location));
    proto::Setup::File& entry = entries_.emplace_back();
    entry.mutable_file()->set_path((stored.folder / location).string());
    entry.mutable_file()->set_fingerprint(fingerprint);
    entry.set_stamp(file.stamp());
  }
  files_ = std::move(files);
}

void ModelFiles::keep(SizedModel& model, const std::filesystem::path& parent) {
  for (WatchedFile& file : files_) file.check_unchanged();
  if (std::ranges::all_of(files_, &WatchedFile::is_at_path)) return;
  spdlog::warn("the model's files have been replaced; the ranks get a copy of the old ones, in {}",
               quote(parent.string()));
  std::filesystem::create_directories(parent);
  auto copies = std::make_unique<ScratchFolder>(std::filesystem::canonical(parent));
  for (const auto& [file, location] :
       std::views::zip(files_, model.graph.model().files | std::views::keys)) {
    std::filesystem::create_directories((copies->path() / location).parent_path());
    file.copy_to(copies->path() / location);
    file.check_unchanged();
  }
  copies_ = std::move(copies);
  model.move_files_to(copies_->path());
  open(model);
}

void ModelFiles::check() {
  for (auto [file, entry] : std::views::zip(files_, entries_)) {
    file.check_unchanged();
    if (!file.is_at_path())
      fail(ErrorKind::model_changed,
           "{} was replaced while the ranks were loading it; restart stagepipe",
           quote(entry.file().path()));
  }
}

}  // namespace stagepipe
