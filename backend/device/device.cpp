#include "backend/device/device.h"

#include <algorithm>

#include <onnxruntime_session_options_config_keys.h>

#include "backend/device/attention_trial.h"
#include "backend/device/providers.h"
#include "backend/ort/environment.h"
#include "backend/ort/tensors.h"
#include "backend/vulkan/adapters.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "kernels/attention.h"
#include "model/graph_edits.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

std::string smallest_model() {
  onnx::ModelProto model;
  model.set_ir_version(9);
  model.add_opset_import()->set_version(17);
  onnx::GraphProto& graph = *model.mutable_graph();
  *graph.add_node() = make_node("Neg", {"x"}, "y");
  graph.add_input()->set_name("x");
  *graph.mutable_input(0)->mutable_type() = to_onnx(fixed_type(DataType::fp32, {1}));
  graph.add_output()->set_name("y");
  return model.SerializeAsString();
}

bool computes(Ort::Session& smallest) {
  const Value one = from_integers(DataType::fp32, {1}, std::array{1L});
  const Ort::Value given = to_ort(one);
  const std::array names{"x", "y"};
  return nodes_on_cpu(smallest).empty() &&
         *smallest.Run(Ort::RunOptions(), names.data(), &given, 1, &names[1], 1)
                 .front()
                 .GetTensorData<float>() == -1;
}

Ort::Value copy_to(OrtAllocator* allocator, const Ort::Value& tensor) {
  const Ort::TensorTypeAndShapeInfo info = tensor.GetTensorTypeAndShapeInfo();
  const Shape shape = info.GetShape();
  Ort::Value copy =
      Ort::Value::CreateTensor(allocator, shape.data(), shape.size(), info.GetElementType());
  const OrtValue* from = tensor;
  OrtValue* to = copy;
  if (info.GetElementCount() > 0)
    Ort::ThrowOnError(Ort::GetApi().CopyTensors(ort_environment(), &from, &to, nullptr, 1));
  return copy;
}

}  // namespace

Device::Device(proto::DeviceShare share)
    : share_(std::move(share)), provider_(share_.adapter().kind()) {
  const proto::Adapter& adapter = share_.adapter();
  if (!adapter.id().empty()) {
    meter_ = &vulkan_meter();
    meter_->is_on = true;
    std::ranges::copy(adapter.id(), meter_->adapter_id.begin());
    meter_->limit_bytes = share_.budget_bytes();
    meter_->was_refused = false;
  }
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::invalid, "{} cannot be used: {}", describe_adapter(adapter), why);
  };
  try {
    anchor_ = open(smallest_model());
    allocator_ = Ort::Allocator(anchor_, provider_.memory(adapter));
    if (!computes(anchor_)) refuse("it fails the simplest trial; update its driver");
  } catch (const Ort::Exception& exception) {
    refuse(is_exhausted() ? "it has no memory to spare"
                          : parse_ort_failure(exception.what()).reason);
  }
  if (meter_ != nullptr && meter_->open_devices == 0)
    refuse("Vulkan's loader has left out stagepipe's layer; check the VK_LOADER_* variables");
}

void Device::add_to(Ort::SessionOptions& options) {
  options.AddConfigEntry(kOrtSessionOptionsRecordEpGraphAssignmentInfo, "1");
  provider_.add_to(options, share_.adapter());
}

Ort::Session Device::open(const std::string& model) {
  Ort::SessionOptions options = ort_options("", 1);
  options.DisableCpuMemArena();
  add_to(options);
  return {ort_environment(), model.data(), model.size(), options};
}

Ort::Value Device::make_cache(const proto::DeviceAttention& attention, std::size_t blocks) {
  proto::DeviceAttention form = attention;
  form.clear_caches();
  if (!std::ranges::contains(tried_forms_, form.SerializeAsString())) {
    tried_forms_.push_back(form.SerializeAsString());
    try_attention(form);
  }
  const Shape shape{static_cast<std::int64_t>(blocks), kernels::CacheForm::block_tokens,
                    attention.cache_heads(), attention.size()};
  return Ort::Value::CreateTensor(allocator_, shape.data(), shape.size(),
                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16);
}

void Device::try_attention(const proto::DeviceAttention& attention) {
  const AttentionTrial trial(attention);
  std::string fault;
  try {
    Ort::Session session = open(trial.model());
    fault = trial.run(session, make_cache(attention, AttentionTrial::blocks),
                      make_cache(attention, AttentionTrial::blocks));
  } catch (const Ort::Exception& exception) {
    fault = parse_ort_failure(exception.what()).reason;
  }
  if (fault.empty() || is_exhausted()) return;
  fail(ErrorKind::invalid,
       "attention fails its trial on {}: {}; update its driver, or keep attention on the CPU with "
       "--cache-type fp32",
       describe_adapter(share_.adapter()), fault);
}

Ort::Value Device::upload(const Value& value) { return copy_to(allocator_, to_ort(value)); }

Ort::Value Device::download(const Ort::Value& tensor, OrtAllocator* host) {
  return copy_to(host, tensor);
}

bool Device::is_exhausted() const { return meter_ != nullptr && meter_->was_refused; }

bool Device::is_lost() const { return meter_ != nullptr && meter_->is_lost; }

std::vector<std::string> nodes_on_cpu(const Ort::Session& session) {
  std::vector<std::string> names;
  for (const Ort::ConstEpAssignedSubgraph& part : session.GetEpGraphAssignmentInfo()) {
    if (part.GetEpName() != "CPUExecutionProvider") continue;
    for (const Ort::ConstEpAssignedNode& node : part.GetNodes()) names.push_back(node.GetName());
  }
  return names;
}

}  // namespace stagepipe
