#include "runtime/session/session.h"

#include <list>
#include <vector>

#include "proto/program.pb.h"
#include "runtime/model/division_guard.h"
#include "runtime/ort/environment.h"
#include "runtime/ort/pool_allocator.h"
#include "runtime/ort/tensors.h"
#include "runtime/system/watched_file.h"
#include "runtime/text/printable.h"

namespace stagepipe {
namespace {

class Bindings {
 public:
  explicit Bindings(const google::protobuf::RepeatedPtrField<proto::Binding>& bindings) {
    for (const proto::Binding& binding : bindings) {
      pointers_.push_back(names_.emplace_back(binding.name()).c_str());
      ids_.push_back(ValueId{binding.id()});
    }
  }

  [[nodiscard]] const std::vector<ValueId>& ids() const { return ids_; }
  [[nodiscard]] const char* const* names() const { return pointers_.data(); }

 private:
  std::list<std::string> names_;
  std::vector<const char*> pointers_;
  std::vector<ValueId> ids_;
};

struct Step {
  Ort::Session session;
  Bindings inputs;
  Bindings outputs;
  std::vector<std::uint32_t> releases;
};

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

class Session::Steps {
 public:
  Steps(const proto::Program& program, std::shared_ptr<Pool> pool, const Options& options)
      : allocator_(std::make_shared<PoolAllocator>(std::move(pool))) {
    for (const proto::WeightFile& file : program.files()) {
      if (files_.emplace_back(file.path()).fingerprint() != file.fingerprint()) {
        fail(ErrorKind::invalid,
             "{} is not the file that was planned for; every host needs the same model there",
             quote(file.path()));
      }
    }
    for (const proto::Step& step : program.steps()) {
      steps_.push_back({.session = load(step, program.folder(), options),
                        .inputs = Bindings(step.inputs()),
                        .outputs = Bindings(step.outputs()),
                        .releases = {step.releases().begin(), step.releases().end()}});
    }
    check_files();
    for (const WatchedFile& file : files_) {
      if (!file.is_at_path())
        fail(ErrorKind::model_changed, "the model was replaced while loading");
    }
  }

  void run(ValueMap& values, const std::stop_token& stop) {
    const Pool::Burst burst(allocator_->pool());
    Ort::RunOptions options;
    options.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    const std::stop_callback terminate(stop, [&] { options.SetTerminate(); });
    check_files();
    allocator_->begin_run();
    try {
      for (Step& step : steps_) run(step, values, options);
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
      return allocator_->create_session(step.model(), session_options);
    } catch (const Ort::Exception& exception) {
      check_files();
      if (allocator_->refused_bytes() > 0) {
        fail(ErrorKind::does_not_fit, "its weights do not fit its memory budget; raise --memory");
      }
      fail(ErrorKind::invalid, "ONNX Runtime cannot load the model: {}",
           parse_ort_failure(exception.what()).reason);
    }
  }

  void run(Step& step, ValueMap& values, const Ort::RunOptions& options) {
    std::vector<Ort::Value> inputs;
    for (const ValueId id : step.inputs.ids()) {
      const Value* value = values.get(id);
      if (value == nullptr) {
        fail(ErrorKind::invalid, "input {} is missing", quote(step.inputs.names()[inputs.size()]));
      }
      inputs.push_back(to_ort(*value));
    }
    std::vector<Ort::Value> outputs =
        step.session.Run(options, step.inputs.names(), inputs.data(), inputs.size(),
                         step.outputs.names(), step.outputs.ids().size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      values.insert(step.outputs.ids()[i],
                    from_ort(std::move(outputs[i]), allocator_, allocator_->pool()));
    }
    for (const std::uint32_t id : step.releases) values.remove(ValueId{id});
  }

  void check_files() {
    for (WatchedFile& file : files_) file.check_unchanged();
  }

  std::shared_ptr<PoolAllocator> allocator_;
  std::list<WatchedFile> files_;
  std::list<Step> steps_;
};

Session::Session(const proto::Program& program, std::shared_ptr<Pool> pool, const Options& options)
    : steps_(std::make_unique<Steps>(program, std::move(pool), options)) {}

Session::~Session() = default;

void Session::run(ValueMap& values, const std::stop_token& stop) { steps_->run(values, stop); }

}  // namespace stagepipe
