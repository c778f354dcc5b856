#pragma once

#include <list>
#include <memory>

#include "base/watched_file.h"
#include "coordinator/launch/scratch_folder.h"
#include "partitioner/planning/sized_model.h"
#include "proto/control.pb.h"

namespace stagepipe {

// Keeps the files with a model's weights open, so that later ranks can get the same ones.
class ModelFiles {
 public:
  // Throws `model_changed` if they are no longer those that were read.
  explicit ModelFiles(const SizedModel& model) { open(model); }

  void add_to(proto::Setup& setup) const {
    setup.mutable_files()->Add(entries_.begin(), entries_.end());
  }

  // If they have been replaced, it copies the open ones to a folder in `parent`, and points `model`
  // there. Throws `model_changed` if those have been written to.
  void keep(SizedModel& model, const std::filesystem::path& parent);
  // Throws `model_changed` if they have been replaced or written to.
  void check();

 private:
  void open(const SizedModel& model);

  std::list<WatchedFile> files_;
  std::vector<proto::Setup::File> entries_;
  std::unique_ptr<ScratchFolder> copies_;
};

}  // namespace stagepipe
