#include "server/kserve/metadata.h"

#include "base/json.h"
#include "base/printable.h"
#include "server/kserve/infer_reply.h"

namespace stagepipe {
namespace {

// KServe cannot say that a rank is unknown; one open dimension comes closest.
std::string sizes_of(const ValueType& type) {
  Shape shape;
  for (const Dimension& dimension : type.dimensions.value_or(std::vector<Dimension>(1))) {
    shape.push_back(dimension.size);
  }
  return format_shape(shape);
}

std::string metadata_fields(const ValueType& type) {
  return fmt::format(R"("datatype":"{}","shape":{})", datatype_of(type), sizes_of(type));
}

std::string config_fields(const ValueType& type) {
  return fmt::format(R"("data_type":"TYPE_{}","dims":{})",
                     type.element == DataType::string ? "STRING" : datatype_of(type),
                     sizes_of(type));
}

std::string describe(const std::vector<Signature::Port>& ports,
                     std::string (*fields)(const ValueType&)) {
  std::string text;
  for (const Signature::Port& port : ports) {
    text += fmt::format(R"({}{{"name":{},{}}})", text.empty() ? "" : ",", json_string(port.name),
                        fields(port.type));
  }
  return "[" + text + "]";
}

}  // namespace

std::string server_metadata() {
  return fmt::format(
      R"({{"name":"stagepipe","version":"{}","extensions":["binary_tensor_data","classification",)"
      R"j("model_configuration","schedule_policy","sequence","sequence(string_id)","statistics"]}})j",
      STAGEPIPE_VERSION);
}

std::string model_metadata(const std::string& name, const Signature& signature) {
  return fmt::format(
      R"({{"name":{},"versions":["{}"],"platform":"onnxruntime_onnx","inputs":{},"outputs":{}}})",
      json_string(name), model_version, describe(signature.inputs, metadata_fields),
      describe(signature.outputs, metadata_fields));
}

std::string model_config(const std::string& name, const Signature& signature,
                         std::uint32_t max_batch, std::optional<double> sequence_timeout_seconds) {
  const auto config_of = [&](std::vector<Signature::Port> ports) {
    for (Signature::Port& port : ports) {
      auto& dimensions = port.type.dimensions;
      if (max_batch > 0 && dimensions && !dimensions->empty())
        dimensions->erase(dimensions->begin());
    }
    return describe(ports, config_fields);
  };
  std::string batching = max_batch > 0 ? R"(,"dynamic_batching":{})" : "";
  if (sequence_timeout_seconds)
    batching = fmt::format(R"(,"sequence_batching":{{"max_sequence_idle_microseconds":{:.0f}}})",
                           *sequence_timeout_seconds * 1e6);
  return fmt::format(
      R"({{"name":{},"platform":"onnxruntime_onnx","backend":"stagepipe","max_batch_size":{},)"
      R"("input":{},"output":{}{}}})",
      json_string(name), max_batch, config_of(signature.inputs), config_of(signature.outputs),
      batching);
}

std::string repository_index(const std::string& name, bool is_loading,
                             const std::optional<Error>& why_not_ready) {
  const char* otherwise = is_loading ? "LOADING" : "UNAVAILABLE";
  return fmt::format(R"([{{"name":{},"version":"{}","state":"{}"{}}}])", json_string(name),
                     model_version, why_not_ready ? otherwise : "READY",
                     why_not_ready ? R"(,"reason":)" + json_string(why_not_ready->what()) : "");
}

}  // namespace stagepipe
