#include "runtime/program_runner.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "backend/custom_ops.h"
#include "backend/device/device.h"
#include "backend/device/device_nodes.h"
#include "backend/device/providers.h"
#include "backend/kernel_ops.h"
#include "backend/ort/environment.h"
#include "backend/ort/pool_allocator.h"
#include "backend/ort/tensors.h"
#include "backend/segment_session.h"
#include "base/printable.h"
#include "base/watched_file.h"
#include "graph/passes/division_guard.h"
#include "model/external_data.h"
#include "proto/program.pb.h"

namespace stagepipe {
namespace {

Operators load_libraries(const proto::Program& program) {
  auto operators = std::make_shared<OperatorSet>();
  try {
    for (const proto::OperatorLibrary& library : program.libraries())
      operators->load_library(library.path(), library.sha256());
  } catch (const Error& error) {
    throw error.at("--op-library");
  }
  return operators;
}

[[noreturn]] void fail_for_room() {
  fail(ErrorKind::does_not_fit, "its weights do not fit its memory budget; raise --memory");
}

Error explain_run_failure(const Ort::Exception& exception, std::size_t refused_bytes) {
  const OrtFailure failure = blame_checked_node(parse_ort_failure(exception.what()));
  const std::string node = failure.node.empty()
                               ? std::string("a step")
                               : fmt::format("node {} ({})", quote(failure.node), failure.op_type);
  if (refused_bytes > 0) {
    return {ErrorKind::does_not_fit,
            fmt::format("{} asked for {}, which the memory budget has no room for; send a smaller "
                        "request, or raise --memory",
                        node, format_bytes(refused_bytes))};
  }
  if (const auto division = guarded_division(failure.node, failure.reason)) {
    return {ErrorKind::node_failed,
            fmt::format("{} failed: integer division by zero, or of the lowest integer by -1",
                        *division)};
  }
  return {ErrorKind::node_failed, fmt::format("{} failed: {}", node, failure.reason)};
}

}  // namespace

class ProgramRunner::Segments {
 public:
  Segments(proto::Program program, std::shared_ptr<Pool> pool, const Options& options)
      : allocator_(std::make_shared<PoolAllocator>(std::move(pool))),
        custom_ops_(options.operators ? options.operators : load_libraries(program), allocator_),
        kernel_ops_({allocator_.get(),
                     static_cast<std::size_t>(options.threads),
                     {program.cache_blocks(), program.window_blocks(), program.source_blocks(),
                      program.state_slots()},
                     options.exchange}),
        program_(std::move(program)),
        threads_(options.threads),
        profiling_(options.profiling) {
    for (const proto::WeightFile& file : program_.files()) {
      if (files_.emplace_back(file.path()).fingerprint() != file.fingerprint()) {
        fail(ErrorKind::invalid,
             "{} is not the file that was planned for; every host needs the same model there",
             quote(file.path()));
      }
    }
    load_segments(options.stop);
    for (auto [segment, loaded] : std::views::zip(*program_.mutable_segments(), segments_)) {
      profile_.push_back({{.name = segment.node(), .op_type = segment.op_type()},
                          device_ && !std::ranges::contains(loaded.cpu_nodes(), segment.node())});
      if (!device_) std::string().swap(*segment.mutable_model());  // It is never loaded again.
    }
  }

  [[nodiscard]] std::vector<SegmentProfile> profile() const {
    const std::scoped_lock lock(profile_mutex_);
    return profiling_ ? profile_ : std::vector<SegmentProfile>();
  }

  [[nodiscard]] std::vector<std::string> cpu_nodes() const {
    std::vector<std::string> names;
    for (const SegmentSession& segment : segments_) names.append_range(segment.cpu_nodes());
    return names;
  }

  [[nodiscard]] std::uint64_t used_cache_bytes() const { return kernel_ops_.used_cache_bytes(); }

  void run(ValueMap& values, const std::stop_token& stop, const Observer& observer,
           const Stretch& stretch, const NumberedValues& next) {
    const Pool::Burst burst(allocator_->pool());
    Ort::RunOptions options;
    options.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    const std::stop_callback terminate(stop, [&] { options.SetTerminate(); });
    check_files();
    allocator_->begin_run();
    try {
      for (int index = 0; index < program_.segments_size(); ++index) {
        const std::uint32_t begin = program_.segments(index).begin();
        const auto phase = static_cast<Phase>(program_.segments(index).phase());
        if (begin < stretch.from || phase != stretch.phase.value_or(phase)) continue;
        if (stretch.goes_on && !stretch.goes_on(begin)) break;
        run_segment(index, values, options, observer, next);
      }
    } catch (const Ort::Exception& exception) {
      check_files();
      if (stop.stop_requested()) fail(ErrorKind::timed_out, "the step was stopped");
      throw explain_run_failure(exception, allocator_->refused_bytes());
    }
    check_files();
  }

 private:
  void load_segments(const std::stop_token& stop) {
    if (program_.has_device()) device_ = std::make_unique<Device>(program_.device());
    for (const proto::Segment& segment : program_.segments()) {
      segments_.push_back(load(segment, stop));
      check_device_room();
    }
    check_files();
    for (const WatchedFile& file : files_) {
      if (!file.is_at_path())
        fail(ErrorKind::model_changed, "the model was replaced while loading");
    }
    is_fresh_ = true;
  }

  SegmentSession load(const proto::Segment& segment, const std::stop_token& stop) {
    const std::string& folder = program_.folder();
    Ort::SessionOptions session_options = ort_options(folder, threads_);
    const std::stop_callback cancel(stop, [&] { session_options.SetLoadCancellationFlag(true); });
    try {
      custom_ops_.add_to(session_options);
      if (device_) device_->add_to(session_options);
      if (device_ || segment.has_kernel_nodes()) kernel_ops_.add_to(session_options);
      std::string model = segment.has_kernel_nodes()
                              ? kernel_ops_.load(segment.model(), folder, stop)
                              : segment.model();
      if (segment.has_strided_weights()) model = with_strided_weights_read(model, folder);
      return {segment, allocator_->create_session(model, session_options), device_.get(),
              program_.cache_blocks()};
    } catch (const std::bad_alloc&) {
      fail_for_room();
    } catch (const Ort::Exception& exception) {
      check_files();
      check_device_room();
      if (allocator_->refused_bytes() > 0) fail_for_room();
      fail(ErrorKind::invalid, "ONNX Runtime cannot load the model: {}",
           parse_ort_failure(exception.what()).reason);
    }
  }

  void check_device_room() const {
    if (!device_ || !device_->is_exhausted()) return;
    fail(ErrorKind::does_not_fit,
         "its weights do not fit in the memory of {}; free some, or raise --device-memory",
         describe_adapter(program_.device().adapter()));
  }

  // The provider keeps the buffers that it failed to get, among those that it has to spare. Only
  // closing the device gets rid of both.
  void reopen_device() {
    const std::string name = describe_adapter(program_.device().adapter());
    if (device_->is_lost()) throw DeviceLost(name + " has been lost");
    if (program_.cache_blocks() > 0)
      throw DeviceLost(name + " has run out of memory", exhaustion());
    segments_.clear();
    device_.reset();
    try {
      load_segments({});
    } catch (const Error& error) {
      throw DeviceLost(fmt::format("{} has run out of memory, and then: {}", name, error.what()));
    }
  }

  // A segment that exhausts the device fails only if no other has left anything there.
  std::vector<Ort::Value> compute(int index, const ValueMap& values, const Ort::RunOptions& options,
                                  NumberedValues next) {
    const auto once = [&] {
      return segments_[index].run(values, options, next, allocator_->for_ort());
    };
    if (!device_) return once();
    const auto is_sound = [&] { return !device_->is_exhausted() && !device_->is_lost(); };
    for (;; next.clear()) {
      const bool was_alone = std::exchange(is_fresh_, false) && next.empty();
      try {
        if (std::vector<Ort::Value> outputs = once(); is_sound()) return outputs;
      } catch (const Ort::Exception&) {
        if (is_sound()) throw;
      }
      reopen_device();
      if (was_alone) throw exhaustion();
    }
  }

  [[nodiscard]] Error exhaustion() const {
    return {ErrorKind::does_not_fit,
            fmt::format("it needs more memory than {} has room for; send a smaller request, or "
                        "raise --device-memory",
                        describe_adapter(program_.device().adapter()))};
  }

  void run_segment(int index, ValueMap& values, const Ort::RunOptions& options,
                   const Observer& observer, const NumberedValues& next) {
    const proto::Segment& segment = program_.segments(index);
    const auto start = std::chrono::steady_clock::now();
    std::vector<Ort::Value> outputs =
        compute(index, values, options, device_ && index == 0 ? next : NumberedValues());
    const auto duration = std::chrono::steady_clock::now() - start;
    for (auto [output, result] : std::views::zip(segment.outputs(), outputs)) {
      values.insert(ValueId{output.id()},
                    from_ort(std::move(result), allocator_, allocator_->pool()));
      if (observer) observer(ValueId{output.id()}, *values.get(ValueId{output.id()}));
    }
    if (profiling_) note_run(index, duration, values);
    for (const std::uint32_t id : segment.releases()) values.remove(ValueId{id});
  }

  void note_run(int index, std::chrono::nanoseconds duration, const ValueMap& values) {
    const std::scoped_lock lock(profile_mutex_);
    NodeProfile& profile = profile_[index];
    ++profile.runs;
    profile.duration += duration;
    profile.output_shapes.clear();
    for (const proto::Binding& output : program_.segments(index).outputs())
      profile.output_shapes.push_back(values.get(ValueId{output.id()})->shape);
  }

  void check_files() {
    for (WatchedFile& file : files_) file.check_unchanged();
  }

  std::shared_ptr<PoolAllocator> allocator_;
  CustomOps custom_ops_;
  KernelOps kernel_ops_;
  proto::Program program_;
  int threads_;
  bool profiling_;
  mutable std::mutex profile_mutex_;
  std::vector<SegmentProfile> profile_;
  std::list<WatchedFile> files_;
  std::unique_ptr<Device> device_;
  bool is_fresh_ = false;  // Nothing has run since the segments were loaded.
  std::vector<SegmentSession> segments_;
};

ProgramRunner::ProgramRunner(proto::Program program, std::shared_ptr<Pool> pool,
                             const Options& options)
    : segments_(std::make_unique<Segments>(std::move(program), std::move(pool), options)) {}

ProgramRunner::~ProgramRunner() = default;

void ProgramRunner::run(ValueMap& values, const std::stop_token& stop, const Observer& observer,
                        const NumberedValues& next) {
  segments_->run(values, stop, observer, {}, next);
}

void ProgramRunner::run(ValueMap& values, const std::stop_token& stop, const Stretch& stretch,
                        const NumberedValues& next) {
  segments_->run(values, stop, {}, stretch, next);
}

std::vector<ProgramRunner::SegmentProfile> ProgramRunner::profile() const {
  return segments_->profile();
}

std::vector<std::string> ProgramRunner::cpu_nodes() const { return segments_->cpu_nodes(); }

std::uint64_t ProgramRunner::used_cache_bytes() const { return segments_->used_cache_bytes(); }

}  // namespace stagepipe
