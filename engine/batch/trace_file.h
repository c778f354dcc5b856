#pragma once

#include <memory>

#include "base/atomic_file.h"
#include "coordinator/dispatch/trace.h"
#include "coordinator/pipeline/pipeline.h"

namespace stagepipe {

// --trace. With an empty path, it does nothing.
class TraceFile {
 public:
  // Makes sure that it can be written, and lets the pipeline keep a longer trace.
  TraceFile(const std::filesystem::path& path, Pipeline::Options& options) {
    if (path.empty()) return;
    check_replaceable_by_json(path);
    file_ = std::make_unique<AtomicFile>(path);
    options.max_traced_visits = 100'000;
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
