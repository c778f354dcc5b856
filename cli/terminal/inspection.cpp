#include "cli/terminal/inspection.h"

#include <algorithm>

#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>

#include "base/byte_size.h"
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

boost::json::array values_json(const std::vector<ValueInfo>& values) {
  boost::json::array all;
  for (const auto& [name, type] : values) {
    boost::json::value sizes;
    boost::json::value names;
    if (type.dimensions) sizes = names = boost::json::array();
    for (const Dimension& dimension : type.dimensions.value_or(std::vector<Dimension>())) {
      sizes.as_array().emplace_back(dimension.size);
      names.as_array().emplace_back(as_utf8(dimension.name));
    }
    all.push_back({{"name", as_utf8(name)},
                   {"datatype", datatype_of(type)},
                   {"shape", sizes},
                   {"dimension_names", names}});
  }
  return all;
}

template <class Map>
boost::json::object map_json(const Map& map) {
  boost::json::object all;
  for (const auto& [key, value] : map) {
    if constexpr (std::is_same_v<typename Map::mapped_type, std::string>)
      all[as_utf8(key)] = as_utf8(value);
    else
      all[as_utf8(key)] = boost::json::value_from(value);
  }
  return all;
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
  const Metadata& about = model.metadata;
  const boost::json::object metadata{{"producer", as_utf8(about.producer)},
                                     {"producer_version", as_utf8(about.producer_version)},
                                     {"ir_version", about.ir_version},
                                     {"domain", as_utf8(about.domain)},
                                     {"model_version", about.model_version},
                                     {"graph_name", as_utf8(about.graph_name)},
                                     {"doc_string", as_utf8(about.doc_string)},
                                     {"opsets", map_json(about.opsets)},
                                     {"properties", map_json(about.properties)}};
  boost::json::array unsized;
  for (const std::string& name : model.estimate.value_or(MemoryEstimate()).unsized_values)
    unsized.emplace_back(as_utf8(name));
  const boost::json::object facts{
      {"inputs", values_json(model.inputs)},
      {"outputs", values_json(model.outputs)},
      {"metadata", metadata},
      {"node_count", model.info.node_count},
      {"parameter_count", model.info.parameter_count},
      {"weight_bytes", model.info.weight_bytes},
      {"op_histogram", map_json(model.info.op_histogram)},
      {"sized_for", map_json(model.sized_for)},
      {"estimated_activation_bytes", model.estimate ? model.estimate->bytes : boost::json::value()},
      {"unsized_values", unsized}};
  return serialize(facts) + "\n";
}

}  // namespace stagepipe
