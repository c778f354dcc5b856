#include "model/model.h"

#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/printable.h"
#include "model/external_data.h"
#include "model/not_onnx.h"
#include "model/walk.h"
#include "model/wire_scan.h"

namespace stagepipe {
namespace {

onnx::ModelProto parse_without_weights(const WatchedFile& file, const std::filesystem::path& path) {
  const ScanResult scan = scan_model(file);
  onnx::ModelProto proto;
  if (scan && proto.ParseFromString(*scan) && proto.has_graph() && !proto.opset_import().empty())
    return proto;
  const bool cut_short = scan ? proto.has_ir_version() : scan.error() == ScanFault::cut_short;
  fail(ErrorKind::invalid, "{} {}", quote(path.string()), explain_not_onnx(file, cut_short));
}

}  // namespace

bool Model::keeps_inline(const onnx::TensorProto& tensor) {
  const bool is_list = tensor.data_type() == onnx::TensorProto::INT64 && tensor.dims_size() == 1;
  return weight_bytes(tensor) <= (is_list ? 256_KiB : max_inline_bytes);
}

// Before IR version 4, every initializer had to be listed as an input, and none could be
// overridden.
void drop_weights_from_inputs(Model& model) {
  for_each_graph(*model.proto.mutable_graph(), [&](onnx::GraphProto& graph) {
    const auto weights = weight_names(graph) | std::ranges::to<std::unordered_set>();
    const bool may_override = &graph == &model.proto.graph() && model.proto.ir_version() >= 4;
    google::protobuf::erase_if(*graph.mutable_input(), [&](const onnx::ValueInfoProto& input) {
      if (may_override && weights.contains(input.name())) model.overridable[input.name()] = input;
      return weights.contains(input.name());
    });
  });
  model.proto.set_ir_version(std::max<std::int64_t>(model.proto.ir_version(), 4));
}

Model read_stored_model(const std::filesystem::path& path) {
  WatchedFile file(path);
  Model model{
      .path = path, .fingerprint = file.fingerprint(), .proto = parse_without_weights(file, path)};
  blaming(path, [&] { resolve_external_data(model); });
  return model;
}

std::set<std::string> data_locations(const std::filesystem::path& path) {
  onnx::ModelProto proto = parse_without_weights(WatchedFile(path), path);
  std::set<std::string> locations;
  for (const onnx::TensorProto* tensor : all_tensors(proto)) {
    if (const std::optional<ExternalRange> range = external_range(*tensor))
      locations.insert(range->location);
  }
  locations.erase(std::string(own_file_location));
  return locations;
}

}  // namespace stagepipe
