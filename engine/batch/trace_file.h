#pragma once

#include <memory>

#include "base/atomic_file.h"
#include "coordinator/dispatch/trace.h"
#include "coordinator/pipeline/pipeline.h"

namespace stagepipe {

// --trace. With an empty path, it does nothing.
class TraceFile {
 public:
  static constexpr std::size_t max_visits = 100'000;  // For Pipeline::Options.

  // Makes sure that it can be written.
  explicit TraceFile(const std::filesystem::path& path) {
    if (path.empty()) return;
    check_replaceable_by_json(path);
    file_ = std::make_unique<AtomicFile>(path);
  }

  void save(const Pipeline& pipeline) {
    if (!file_) return;
    file_->write(trace_json(pipeline.activity().latest(std::numeric_limits<std::size_t>::max())));
    file_->commit();
  }

 private:
  std::unique_ptr<AtomicFile> file_;
};

}  // namespace stagepipe
