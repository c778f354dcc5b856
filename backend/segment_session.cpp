#include "backend/segment_session.h"

#include <algorithm>
#include <ranges>

#include "backend/ort/tensors.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

// Of a value. A smaller one is sent in less time than it takes to send it apart.
constexpr std::size_t least_upload_bytes = 128_KiB;

bool is_on_host(Ort::ConstMemoryInfo memory) {
  return memory == nullptr || memory.GetDeviceType() == OrtMemoryInfoDeviceType_CPU;
}

}  // namespace

SegmentSession::SegmentSession(const proto::Segment& segment, Ort::Session session, Device* device,
                               std::size_t cache_blocks)
    : segment_(&segment), device_(device), session_(std::move(session)) {
  if (device == nullptr) return;
  for (const proto::DeviceAttention& attention : segment.attentions()) {
    for (int cache = 0; cache < attention.caches_size(); ++cache)
      caches_.push_back(device->make_cache(attention, cache_blocks));
  }
  for (const auto& [name, memory] :
       std::views::zip(session_.GetInputNames(), session_.GetMemoryInfoForInputs())) {
    const auto input = std::ranges::find(segment.inputs(), name, &proto::Binding::name);
    if (input != segment.inputs().end() && !is_on_host(memory))
      read_on_device_.push_back(ValueId{input->id()});
  }
}

SegmentSession::Inputs SegmentSession::gather_inputs(const ValueMap& values) {
  Inputs inputs;
  std::vector<Upload> uploads = std::exchange(uploads_, {});
  for (const proto::Binding& input : segment_->inputs()) {
    const Value* value = values.get(ValueId{input.id()});
    if (value == nullptr && input.is_optional()) continue;
    if (value == nullptr) fail(ErrorKind::invalid, "input {} is missing", quote(input.name()));
    const auto sent = std::ranges::find_if(uploads, [&](const Upload& upload) {
      return upload.copy != nullptr && upload.value.bytes.data() == value->bytes.data() &&
             upload.value.type == value->type && upload.value.shape == value->shape;
    });
    Ort::Value given = sent != uploads.end() ? std::move(sent->copy) : to_ort(*value);
    if (given == nullptr) continue;
    inputs.names.push_back(input.name().c_str());
    inputs.values.push_back(inputs.owned.emplace_back(std::move(given)));
  }
  for (const proto::DeviceAttention& attention : segment_->attentions()) {
    for (const std::string& cache : attention.caches()) inputs.names.push_back(cache.c_str());
  }
  for (const Ort::Value& cache : caches_) inputs.values.push_back(cache);
  return inputs;
}

std::vector<Ort::Value> SegmentSession::run(const ValueMap& values, const Ort::RunOptions& options,
                                            const NumberedValues& next, OrtAllocator* host) {
  const Inputs inputs = gather_inputs(values);
  std::vector<Value> worth_sending;
  for (const auto& [id, value] : next) {
    if (value.bytes.size() >= least_upload_bytes && std::ranges::contains(read_on_device_, id))
      worth_sending.push_back(value);
  }
  if (!worth_sending.empty()) return run_and_upload(inputs, options, worth_sending, host);

  std::vector<const char*> names;
  for (const proto::Binding& output : segment_->outputs()) names.push_back(output.name().c_str());
  std::vector<OrtValue*> outputs(names.size());
  Ort::ThrowOnError(Ort::GetApi().Run(session_, options, inputs.names.data(), inputs.values.data(),
                                      inputs.values.size(), names.data(), names.size(),
                                      outputs.data()));
  return {outputs.begin(), outputs.end()};
}

// With its outputs left on the device, a run returns as soon as the device has been given its work.
std::vector<Ort::Value> SegmentSession::run_and_upload(const Inputs& inputs,
                                                       const Ort::RunOptions& options,
                                                       const std::vector<Value>& next,
                                                       OrtAllocator* host) {
  Ort::IoBinding binding(session_);
  for (const auto [name, value] : std::views::zip(inputs.names, inputs.values))
    Ort::ThrowOnError(Ort::GetApi().BindInput(binding, name, value));
  for (const auto& [output, memory] :
       std::views::zip(segment_->outputs(), session_.GetMemoryInfoForOutputs()))
    binding.BindOutput(output.name().c_str(), memory);
  session_.Run(options, binding);
  for (const Value& value : next) uploads_.push_back({value, device_->upload(value)});
  std::vector<Ort::Value> outputs = binding.GetOutputValues();
  for (Ort::Value& output : outputs) {
    if (output.HasValue() && output.IsTensor() && !is_on_host(output.GetTensorMemoryInfo()))
      output = Device::download(output, host);
  }
  return outputs;
}

}  // namespace stagepipe
