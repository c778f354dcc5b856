#include "cli/inspection.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

std::string format_values(std::string_view title, const std::vector<ValueInfo>& values) {
  std::size_t width = 0;
  for (const ValueInfo& value : values) width = std::max(width, printable(value.name).size());
  std::string text = fmt::format("{}\n", title);
  for (const auto& [name, type] : values) {
    text += fmt::format("  {:{}}  {} {}\n", printable(name), std::min<std::size_t>(width, 60),
                        datatype_of(type), type.is_tensor() ? type.format_dimensions() : "");
  }
  return text;
}

std::string format_metadata(const Metadata& metadata) {
  std::string text = "metadata\n";
  const auto add = [&](std::string_view key, std::string_view value) {
    constexpr std::size_t max_bytes = 200;
    if (!trim(value).empty())
      text += fmt::format("  {:14} {}{}\n", printable(key), printable(value.substr(0, max_bytes)),
                          value.size() > max_bytes ? "..." : "");
  };
  std::vector<std::string> opsets;
  opsets.reserve(metadata.opsets.size());
  for (const auto& [domain, version] : metadata.opsets)
    opsets.push_back(fmt::format("{} {}", domain.empty() ? "ai.onnx" : domain, version));
  add("producer", metadata.producer + " " + metadata.producer_version);
  add("IR version", std::to_string(metadata.ir_version));
  add("opsets", list(opsets));
  add("domain", metadata.domain);
  add("model version", std::to_string(metadata.model_version));
  add("graph", metadata.graph_name);
  add("doc string", metadata.doc_string);
  for (const auto& [key, value] : metadata.properties) add(key, value);
  return text;
}

std::string format_estimate(const Inspection& model) {
  if (!model.estimate) return "activations: unknown\n";
  std::vector<std::string> shapes;
  shapes.reserve(model.sized_for.size());
  for (const auto& [name, shape] : model.sized_for)
    shapes.push_back(printable(name) + " " + format_shape(shape));
  std::string text = fmt::format("activations: {} at their peak, for {}\n",
                                 format_bytes(model.estimate->bytes), list(shapes, 4));
  if (model.estimate->is_complete()) return text;
  return text + fmt::format("  leaving out sizes that depend on data: {}\n",
                            printable(list(model.estimate->unsized_values, 5)));
}

std::string value_json(const ValueInfo& value) {
  const auto each = [&](const auto& to_text) {
    return value.type.dimensions ? json_join(*value.type.dimensions, to_text) : "null";
  };
  return fmt::format(
      R"({{"name":{},"datatype":"{}","shape":{},"dimension_names":{}}})", json_string(value.name),
      datatype_of(value.type),
      each([](const Dimension& dimension) { return std::to_string(dimension.size); }),
      each([](const Dimension& dimension) { return json_string(dimension.name); }));
}

template <class Map, class ToText>
std::string map_json(const Map& map, const ToText& to_text) {
  return json_join(
      map,
      [&](const auto& entry) { return json_string(entry.first) + ":" + to_text(entry.second); },
      "{}");
}

}  // namespace

std::string format_inspection(const Inspection& model) {
  std::multimap<std::size_t, std::string, std::greater<>> commonest;
  for (const auto& [op_type, count] : model.info.op_histogram) commonest.emplace(count, op_type);
  std::string text = fmt::format(
      "{}, {} in {} of weights\n{}\n{}\n{}\n{}\noperators\n",
      count_of(model.info.node_count, "node"), count_of(model.info.parameter_count, "parameter"),
      format_bytes(model.info.weight_bytes), format_estimate(model),
      format_values("inputs", model.inputs), format_values("outputs", model.outputs),
      format_metadata(model.metadata));
  for (const auto& [count, op_type] : commonest)
    text += fmt::format("  {:6}  {}\n", count, printable(op_type));
  return text;
}

std::string inspection_json(const Inspection& model) {
  const auto number = [](auto value) { return std::to_string(value); };
  const Metadata& about = model.metadata;
  const std::string metadata = fmt::format(
      R"({{"producer":{},"producer_version":{},"ir_version":{},"domain":{},"model_version":{},)"
      R"("graph_name":{},"doc_string":{},"opsets":{},"properties":{}}})",
      json_string(about.producer), json_string(about.producer_version), about.ir_version,
      json_string(about.domain), about.model_version, json_string(about.graph_name),
      json_string(about.doc_string), map_json(about.opsets, number),
      map_json(about.properties, json_string));
  return fmt::format(
      R"({{
 "inputs": {},
 "outputs": {},
 "metadata": {},
 "node_count": {},
 "parameter_count": {},
 "weight_bytes": {},
 "op_histogram": {},
 "sized_for": {},
 "estimated_activation_bytes": {},
 "unsized_values": {}
}}
)",
      json_join(model.inputs, value_json), json_join(model.outputs, value_json), metadata,
      model.info.node_count, model.info.parameter_count, model.info.weight_bytes,
      map_json(model.info.op_histogram, number), map_json(model.sized_for, format_shape),
      model.estimate ? std::to_string(model.estimate->bytes) : "null",
      json_join(model.estimate.value_or(MemoryEstimate()).unsized_values, json_string));
}

}  // namespace stagepipe
