#include "graph/passes/last_logits.h"

#include <algorithm>
#include <limits>

#include "graph/sizes.h"
#include "model/external_data.h"
#include "model/node_writer.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

// The product that the logits come from. Null if there is none.
const Graph::Node* find_output_product(const Graph& graph, ValueId logits) {
  constexpr std::array by_element{"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Tanh"};
  for (ValueId id = logits; graph[id].origin == Graph::Origin::computed;) {
    const Graph::Node& node = graph.nodes()[graph[id].producer];
    const auto is_computed = [&](ValueId read) { return !graph[read].is_fixed(); };
    const auto readers = std::ranges::count_if(graph.nodes(), [&](const Graph::Node& other) {
      return std::ranges::contains(other.reads, id);
    });
    if (readers != (id == logits ? 0 : 1) || std::ranges::count_if(node.reads, is_computed) != 1 ||
        (id != logits && std::ranges::contains(graph.outputs(), id, &Graph::Output::id)))
      return nullptr;
    id = *std::ranges::find_if(node.reads, is_computed);
    if (is_standard(*node.proto, "MatMul") || is_contrib(*node.proto, "MatMulNBits"))
      return id == node.reads.front() ? &node : nullptr;
    if (std::ranges::none_of(by_element, [&](auto type) { return is_standard(*node.proto, type); }))
      return nullptr;
  }
  return nullptr;
}

const Graph::Node* producer_of_type(const Graph& graph, const std::string& name, const char* type) {
  const Graph::ValueFacts& value = graph[graph.id_of(name)];
  if (value.origin != Graph::Origin::computed) return nullptr;
  const Graph::Node& node = graph.nodes()[value.producer];
  return is_standard(*node.proto, type) ? &node : nullptr;
}

bool has_number(const Graph& graph, const Graph::Node& node, int index, const Shape& shape,
                double number) {
  const std::string name = input_of(*node.proto, index);
  const onnx::TensorProto* tensor = name.empty() ? nullptr : graph[graph.id_of(name)].dense;
  if (tensor == nullptr || external_range(*tensor) || !std::ranges::equal(tensor->dims(), shape))
    return false;
  return to_doubles(value_of(*tensor, *std::make_shared<Pool>())) == std::vector{number};
}

}  // namespace

std::optional<std::string> allow_last_logits(Model& model, const Decoder& decoder) {
  if (standard_opset(model.proto) < 10 || !decoder.logit_count.empty() ||
      model.overridable.contains(first_logit_row))
    return std::nullopt;
  const Graph before(model);
  const Graph::Node* product = find_output_product(before, before.id_of(decoder.config.logits));
  if (product == nullptr) return std::nullopt;
  const std::string& rows = product->proto->input(0);
  const Sizes sizes = size_values(before, decoder_shapes(before, decoder, 1, 1));
  const auto& axes = sizes.types[before.id_of(rows)].dimensions;
  if (!axes || axes->size() != 3) return std::nullopt;

  onnx::GraphProto& graph = *model.proto.mutable_graph();
  const ValueType type = fixed_type(DataType::int64, {1});
  *graph.add_initializer() = to_tensor(first_logit_row, one_number(type, 0));
  model.overridable[first_logit_row].set_name(first_logit_row);
  *model.overridable[first_logit_row].mutable_type() = to_onnx(type);

  NodeList nodes;
  NodeWriter writer(graph, nodes, product->proto->name() + "/last rows ");
  std::string slice;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.name() == product->proto->name()) {
      const std::string end = writer.list({std::numeric_limits<std::int64_t>::max()});
      node.set_input(0,
                     slice = writer.add("Slice", {rows, first_logit_row, end, writer.list({1})}));
    }
    nodes.Add(std::move(node));
  }
  graph.mutable_node()->Swap(&nodes);
  return slice;
}

std::optional<Model> with_all_logits(const Graph& graph, const Decoder& decoder) {
  const Graph::Node* product = find_output_product(graph, graph.id_of(decoder.config.logits));
  const Graph::Node* row =
      product != nullptr ? producer_of_type(graph, product->proto->input(0), "Unsqueeze") : nullptr;
  const Graph::Node* pick =
      row != nullptr ? producer_of_type(graph, row->proto->input(0), "Gather") : nullptr;
  if (pick == nullptr || !has_number(graph, *row, 1, {1}, 1) ||
      !has_number(graph, *pick, 1, {}, -1) || integer_attribute(*pick->proto, "axis") != 1)
    return std::nullopt;
  Model model = graph.model();
  std::ranges::find(*model.proto.mutable_graph()->mutable_node(), product->proto->name(),
                    &onnx::NodeProto::name)
      ->set_input(0, pick->proto->input(0));
  return model;
}

void keep_whole_caches(Model& model) {
  for_each_graph(*model.proto.mutable_graph(), [](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (is_contrib(node, "GroupQueryAttention")) remove_attribute(node, "sliding_window_cache");
    }
  });
}

}  // namespace stagepipe
