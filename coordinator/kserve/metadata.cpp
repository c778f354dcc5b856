#include "coordinator/kserve/metadata.h"

#include "coordinator/kserve/infer_reply.h"
#include "runtime/text/json.h"
#include "runtime/text/printable.h"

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
    text += fmt::format(R"({}{{"name":{},{}}})", text.empty() ? "" : ",",
                        json_string(printable(port.name)), fields(port.type));
  }
  return "[" + text + "]";
}

}  // namespace

std::string server_metadata() {
  return fmt::format(
      R"({{"name":"stagepipe","version":"{}","extensions":["binary_tensor_data","model_configuration"]}})",
      STAGEPIPE_VERSION);
}

std::string model_metadata(const std::string& name, const Signature& signature) {
  return fmt::format(
      R"({{"name":{},"versions":["{}"],"platform":"onnxruntime_onnx","inputs":{},"outputs":{}}})",
      json_string(name), model_version, describe(signature.inputs, metadata_fields),
      describe(signature.outputs, metadata_fields));
}

std::string model_config(const std::string& name, const Signature& signature) {
  return fmt::format(
      R"({{"name":{},"platform":"onnxruntime_onnx","backend":"stagepipe","max_batch_size":0,)"
      R"("input":{},"output":{}}})",
      json_string(name), describe(signature.inputs, config_fields),
      describe(signature.outputs, config_fields));
}

}  // namespace stagepipe
