#include "runtime/program_runner.h"

#include <list>
#include <mutex>
#include <vector>

#include "backend/custom_ops.h"
#include "backend/environment.h"
#include "backend/kernel_ops.h"
#include "backend/pool_allocator.h"
#include "backend/tensors.h"
#include "base/printable.h"
#include "base/watched_file.h"
#include "graph/passes/division_guard.h"
#include "model/external_data.h"
#include "proto/program.pb.h"

namespace stagepipe {
namespace {

struct Step {
  Ort::Session session;
  proto::Step bindings;  // Without its model.
  NodeProfile profile;
};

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
  const OrtFailure failure = parse_ort_failure(exception.what());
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

class ProgramRunner::Steps {
 public:
  Steps(const proto::Program& program, std::shared_ptr<Pool> pool, const Options& options)
      : allocator_(std::make_shared<PoolAllocator>(std::move(pool))),
        custom_ops_(options.operators ? options.operators : load_libraries(program), allocator_),
        kernel_ops_(
            {allocator_.get(), static_cast<std::size_t>(options.threads), program.cache_blocks()}),
        profiling_(options.profiling) {
    for (const proto::WeightFile& file : program.files()) {
      if (files_.emplace_back(file.path()).fingerprint() != file.fingerprint()) {
        fail(ErrorKind::invalid,
             "{} is not the file that was planned for; every host needs the same model there",
             quote(file.path()));
      }
    }
    for (const proto::Step& step : program.steps()) {
      Step& loaded = steps_.emplace_back(load(step, program.folder(), options));
      *loaded.bindings.mutable_inputs() = step.inputs();
      *loaded.bindings.mutable_outputs() = step.outputs();
      *loaded.bindings.mutable_releases() = step.releases();
      loaded.profile = {.name = step.node(), .op_type = step.op_type()};
    }
    check_files();
    for (const WatchedFile& file : files_) {
      if (!file.is_at_path())
        fail(ErrorKind::model_changed, "the model was replaced while loading");
    }
  }

  [[nodiscard]] std::vector<NodeProfile> profile() const {
    const std::scoped_lock lock(profile_mutex_);
    if (!profiling_) return {};
    return steps_ | std::views::transform(&Step::profile) | std::ranges::to<std::vector>();
  }

  [[nodiscard]] std::uint64_t used_cache_bytes() const { return kernel_ops_.used_cache_bytes(); }

  void run(ValueMap& values, const std::stop_token& stop, const Observer& observer) {
    const Pool::Burst burst(allocator_->pool());
    Ort::RunOptions options;
    options.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    const std::stop_callback terminate(stop, [&] { options.SetTerminate(); });
    check_files();
    allocator_->begin_run();
    try {
      for (Step& step : steps_) run(step, values, options, observer);
    } catch (const Ort::Exception& exception) {
      check_files();
      if (stop.stop_requested()) fail(ErrorKind::timed_out, "the step was stopped");
      throw explain_run_failure(exception, allocator_->refused_bytes());
    }
    check_files();
  }

 private:
  Ort::Session load(const proto::Step& step, const std::string& folder, const Options& options) {
    Ort::SessionOptions session_options = ort_options(folder, options.threads);
    const std::stop_callback cancel(options.stop,
                                    [&] { session_options.SetLoadCancellationFlag(true); });
    try {
      custom_ops_.add_to(session_options);
      std::string model = step.has_strided_weights()
                              ? with_strided_weights_read(step.model(), folder)
                              : step.model();
      if (step.has_kernel_nodes()) {
        kernel_ops_.add_to(session_options);
        model = kernel_ops_.load(model, folder, options.stop);
      }
      return allocator_->create_session(model, session_options);
    } catch (const std::bad_alloc&) {
      fail_for_room();
    } catch (const Ort::Exception& exception) {
      check_files();
      if (allocator_->refused_bytes() > 0) fail_for_room();
      fail(ErrorKind::invalid, "ONNX Runtime cannot load the model: {}",
           parse_ort_failure(exception.what()).reason);
    }
  }

  void run(Step& step, ValueMap& values, const Ort::RunOptions& options, const Observer& observer) {
    std::vector<const char*> input_names;
    std::vector<Ort::Value> inputs;
    for (const proto::Binding& input : step.bindings.inputs()) {
      const Value* value = values.get(ValueId{input.id()});
      if (value == nullptr && !input.is_optional())
        fail(ErrorKind::invalid, "input {} is missing", quote(input.name()));
      Ort::Value given = value != nullptr ? to_ort(*value) : Ort::Value(nullptr);
      if (given == nullptr) continue;
      input_names.push_back(input.name().c_str());
      inputs.push_back(std::move(given));
    }
    std::vector<const char*> output_names;
    for (const proto::Binding& output : step.bindings.outputs())
      output_names.push_back(output.name().c_str());
    const auto start = std::chrono::steady_clock::now();
    std::vector<Ort::Value> outputs =
        step.session.Run(options, input_names.data(), inputs.data(), inputs.size(),
                         output_names.data(), output_names.size());
    const auto duration = std::chrono::steady_clock::now() - start;
    auto result = outputs.begin();
    for (const proto::Binding& output : step.bindings.outputs()) {
      values.insert(ValueId{output.id()},
                    from_ort(std::move(*result++), allocator_, allocator_->pool()));
      if (observer) observer(ValueId{output.id()}, *values.get(ValueId{output.id()}));
    }
    if (profiling_) note_run(step, duration, values);
    for (const std::uint32_t id : step.bindings.releases()) values.remove(ValueId{id});
  }

  void note_run(Step& step, std::chrono::nanoseconds duration, const ValueMap& values) {
    const std::scoped_lock lock(profile_mutex_);
    ++step.profile.runs;
    step.profile.duration += duration;
    step.profile.output_shapes.clear();
    for (const proto::Binding& output : step.bindings.outputs())
      step.profile.output_shapes.push_back(values.get(ValueId{output.id()})->shape);
  }

  void check_files() {
    for (WatchedFile& file : files_) file.check_unchanged();
  }

  std::shared_ptr<PoolAllocator> allocator_;
  CustomOps custom_ops_;
  KernelOps kernel_ops_;
  bool profiling_;
  mutable std::mutex profile_mutex_;
  std::list<WatchedFile> files_;
  std::list<Step> steps_;
};

ProgramRunner::ProgramRunner(const proto::Program& program, std::shared_ptr<Pool> pool,
                             const Options& options)
    : steps_(std::make_unique<Steps>(program, std::move(pool), options)) {}

ProgramRunner::~ProgramRunner() = default;

void ProgramRunner::run(ValueMap& values, const std::stop_token& stop, const Observer& observer) {
  steps_->run(values, stop, observer);
}

std::vector<NodeProfile> ProgramRunner::profile() const { return steps_->profile(); }

std::uint64_t ProgramRunner::used_cache_bytes() const { return steps_->used_cache_bytes(); }

}  // namespace stagepipe
