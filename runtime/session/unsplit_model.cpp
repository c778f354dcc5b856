#include "runtime/session/unsplit_model.h"

#include <algorithm>

#include "runtime/ort/environment.h"
#include "runtime/ort/tensors.h"

namespace stagepipe {
namespace {

[[noreturn]] void fail_unsplit(const Ort::Exception& exception) {
  fail(ErrorKind::failed, "the unsplit model fails in plain ONNX Runtime: {}",
       parse_ort_failure(exception.what()).reason);
}

}  // namespace

struct UnsplitModel::State {
  Ort::Session session;
  std::shared_ptr<Pool> string_pool = std::make_shared<Pool>();
};

UnsplitModel::UnsplitModel(const std::filesystem::path& path) {
  try {
    Ort::Env& environment = ort_environment();
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    state_ = std::make_unique<State>(Ort::Session(environment, path.c_str(), options));
  } catch (const Ort::Exception& exception) {
    fail_unsplit(exception);
  }
}

UnsplitModel::~UnsplitModel() = default;

NamedValues UnsplitModel::run(const NamedValues& inputs) {
  try {
    Ort::IoBinding binding(state_->session);
    for (const auto& [name, value] : inputs) binding.BindInput(name.c_str(), to_ort(value));
    const Ort::MemoryInfo cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    for (const std::string& name : state_->session.GetOutputNames()) {
      binding.BindOutput(name.c_str(), cpu);
    }
    state_->session.Run(Ort::RunOptions(), binding);

    const std::vector<std::string> names = binding.GetOutputNames();
    NamedValues outputs;
    for (Ort::Value& tensor : binding.GetOutputValues()) {
      const std::string& name = names[outputs.size()];
      // An input that is also an output comes back as it went in, with its bytes only borrowed.
      const auto input = std::ranges::find(inputs, name, &NamedValue::name);
      outputs.push_back({name, input != inputs.end()
                                   ? input->value
                                   : from_ort(std::move(tensor), nullptr, *state_->string_pool)});
    }
    return outputs;
  } catch (const Ort::Exception& exception) {
    fail_unsplit(exception);
  }
}

}  // namespace stagepipe
