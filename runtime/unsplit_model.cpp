#include "runtime/unsplit_model.h"

#include <algorithm>
#include <ranges>

#include "backend/custom_ops.h"
#include "backend/ort/environment.h"
#include "backend/ort/lowering.h"
#include "backend/ort/tensors.h"
#include "model/marks.h"
#include "model/model.h"
#include "tensor/parts.h"

namespace stagepipe {
namespace {

Operators without_replacements(const OperatorSet& operators) {
  auto added = std::make_shared<OperatorSet>(operators);
  added->remove_domains({"", "ai.onnx.ml", "com.microsoft"});
  return added;
}

[[noreturn]] void fail_unsplit(const Ort::Exception& exception) {
  fail(ErrorKind::failed, "the unsplit model fails in plain ONNX Runtime: {}",
       parse_ort_failure(exception.what()).reason);
}

}  // namespace

struct UnsplitModel::State {
  std::unique_ptr<CustomOps> custom_ops;
  Ort::Session session{nullptr};
  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
};

UnsplitModel::UnsplitModel(const std::filesystem::path& path) {
  try {
    Ort::Env& environment = ort_environment();
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    state_ = std::make_unique<State>(nullptr, Ort::Session(environment, path.c_str(), options));
  } catch (const Ort::Exception& exception) {
    fail_unsplit(exception);
  }
}

UnsplitModel::UnsplitModel(const Model& model) : state_(std::make_unique<State>()) {
  Ort::Env& environment = ort_environment();
  for (const Operators& operators : {without_replacements(*model.operators), model.operators}) {
    Model whole = model;
    whole.operators = operators;
    unmark_nodes(whole.proto);
    if (!operators->all().empty()) apply_operators(whole);
    for (const auto& [name, input] : whole.overridable)
      *whole.proto.mutable_graph()->add_input() = input;
    const std::string bytes = serialize_for_ort(std::move(whole.proto), whole);
    try {
      state_->custom_ops = std::make_unique<CustomOps>(operators);
      Ort::SessionOptions options = ort_options(model.folder.string(), 0);
      state_->custom_ops->add_to(options);
      state_->session = Ort::Session(environment, bytes.data(), bytes.size(), options);
      return;
    } catch (const Ort::Exception& exception) {
      if (operators == model.operators) fail_unsplit(exception);
    }
  }
}

UnsplitModel::~UnsplitModel() = default;

NamedValues UnsplitModel::run(NamedValues inputs) {
  try {
    Ort::Session& session = state_->session;
    std::size_t index = 0;
    for (const std::string& name : session.GetInputNames()) {
      if (session.GetInputTypeInfo(index++).GetONNXType() == ONNX_TYPE_TENSOR) continue;
      Value gathered = gather_parts(name, inputs, *state_->pool);
      inputs.push_back({name, std::move(gathered)});
    }
    std::vector<const char*> input_names;
    std::vector<Ort::Value> given;
    for (const auto& [name, value] : inputs) {
      if (given.emplace_back(to_ort(value)) == nullptr)
        given.pop_back();
      else
        input_names.push_back(name.c_str());
    }
    const std::vector<std::string> names = session.GetOutputNames();
    const auto pointers =
        names | std::views::transform(&std::string::c_str) | std::ranges::to<std::vector>();
    std::vector<Ort::Value> results =
        session.Run(Ort::RunOptions(), input_names.data(), given.data(), given.size(),
                    pointers.data(), pointers.size());

    NamedValues outputs;
    for (std::size_t i = 0; i < names.size(); ++i) {
      // An input that is also an output comes back as it went in, with its bytes only borrowed.
      const auto input = std::ranges::find(inputs, names[i], &NamedValue::name);
      Value value =
          from_ort(std::exchange(results[i], Ort::Value(nullptr)), nullptr, *state_->pool);
      if (input != inputs.end()) value = input->value;
      outputs.append_range(unpack_parts(names[i], value));
    }
    return outputs;
  } catch (const Ort::Exception& exception) {
    fail_unsplit(exception);
  }
}

}  // namespace stagepipe
