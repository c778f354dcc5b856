#include "graph/arithmetic.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "graph/probe.h"
#include "model/tensor_proto.h"
#include "model/walk.h"
#include "tensor/pool.h"

namespace stagepipe {
namespace {

constexpr std::string_view widened_prefix = inserted_cast_prefix;

const std::string& made_by(const Graph& graph, ValueId id) {
  static const std::string nothing;
  return graph[id].origin == Graph::Origin::computed
             ? graph.nodes()[graph[id].producer].proto->op_type()
             : nothing;
}

// ONNX Runtime moves quantisation through these, or drops them.
bool lets_quantisation_through(const onnx::NodeProto& node) {
  constexpr std::array types{"Identity", "Dropout", "Reshape", "Transpose", "Squeeze", "Unsqueeze",
                             "Slice",    "MaxPool", "Relu",    "Clip",      "Expand"};
  return std::ranges::contains(types, node.op_type());
}

// Floats between a quantised operator and its quantisation, and the integer products' own values.
void tie_quantised_groups(const Graph& graph, const Sizes& sizes, PerValue<std::uint8_t>& tied) {
  const auto is_float = [&](ValueId id) { return !is_integer(sizes.types[id].element); };
  PerValue<std::uint8_t> after(graph);
  PerValue<std::uint8_t> before(graph);
  for (const Graph::Node& node : graph.nodes()) {
    const std::string& type = node.proto->op_type();
    if (node.reads.empty()) continue;
    const ValueId source = node.reads.front();
    const bool is_inside = type == "DynamicQuantizeLinear" || type.ends_with("Integer") ||
                           (type == "Cast" && made_by(graph, source).ends_with("Integer"));
    const bool follows = type == "DequantizeLinear" ||
                         (lets_quantisation_through(*node.proto) && after[source] != 0);
    for (const ValueId id : node.outputs) {
      after[id] = follows ? 1 : 0;
      if (follows || is_inside) tied[id] = 1;
    }
  }
  for (const Graph::Node& node : graph.nodes() | std::views::reverse) {
    if (node.reads.empty() || node.outputs.empty() || !is_float(node.reads.front())) continue;
    if (node.proto->op_type() == "QuantizeLinear" ||
        (lets_quantisation_through(*node.proto) && before[node.outputs.front()] != 0))
      before[node.reads.front()] = tied[node.reads.front()] = 1;
  }
}

// Two quantisations in a row are merged into one.
void tie_double_quantisations(const Graph& graph, PerValue<std::uint8_t>& tied) {
  const auto source_of = [&](ValueId id) {
    const auto is_dropped = [&] {
      constexpr std::array types{"Identity", "Dropout", "Transpose", "Relu", "Clip"};
      return std::ranges::contains(types, made_by(graph, id));
    };
    while (is_dropped()) id = graph.nodes()[graph[id].producer].reads.front();
    return id;
  };
  for (const Graph::Node& node : graph.nodes()) {
    if (node.proto->op_type() != "QuantizeLinear") continue;
    const ValueId source = source_of(node.reads.front());
    if (made_by(graph, source) != "DequantizeLinear") continue;
    tied[node.outputs.front()] = tied[graph.nodes()[graph[source].producer].reads.front()] = 1;
  }
}

// ONNX Runtime pushes a Transpose on to meet another, which may undo the groups between them.
void tie_between_transposes(const Graph& graph, PerValue<std::uint8_t>& tied) {
  constexpr std::array passed{
      "QuantizeLinear", "DequantizeLinear", "Add",  "Sub",  "Mul",      "Div",    "Relu",
      "LeakyRelu",      "Sigmoid",          "Tanh", "Clip", "Identity", "Concat", "Softmax"};
  const auto reaches = [&](const Graph::Node& node, const std::vector<ValueId>& ids,
                           const PerValue<std::uint8_t>& marks) {
    return is_standard(*node.proto, "Transpose") ||
           (std::ranges::contains(passed, node.proto->op_type()) &&
            std::ranges::any_of(ids, [&](ValueId id) { return marks[id] != 0; }));
  };
  const auto quantises = [](const Graph::Node& node) {
    return node.proto->op_type() == "QuantizeLinear";
  };
  if (std::ranges::none_of(graph.nodes(), quantises)) return;
  PerValue<std::uint8_t> after(graph);
  PerValue<std::uint8_t> before(graph);
  for (const Graph::Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) after[id] = reaches(node, node.reads, after) ? 1 : 0;
  }
  for (const Graph::Node& node : graph.nodes() | std::views::reverse) {
    if (!reaches(node, node.outputs, before)) continue;
    for (const ValueId id : node.reads) {
      before[id] = 1;
      if (after[id] != 0) tied[id] = 1;
    }
  }
}

// An output is rounded for the caller, and its readers get it as it was.
void tie_half_values(const Graph& graph, const Sizes& sizes, PerValue<std::uint8_t>& tied) {
  const auto is_half = [&](ValueId id) { return sizes.types[id].element == DataType::fp16; };
  const auto makes_half = [&](const Graph::Node& node) {
    return std::ranges::any_of(node.outputs, is_half);
  };
  if (std::ranges::none_of(graph.nodes(), makes_half)) return;
  const PerValue<HalfValue> halves = find_half_values(graph);
  for (const Graph::Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) {
      if (is_half(id) && halves[id] == HalfValue::gone && !is_standard(*node.proto, "Cast"))
        tied[id] = 1;
    }
  }
  for (const Graph::Output& output : graph.outputs()) {
    if (is_half(output.id)) tied[output.id] = 1;
  }
}

// Null unless just one input of one node is that value.
const Graph::Node* only_reader(const Graph& graph, ValueId id) {
  const Graph::Node* reader = nullptr;
  std::ptrdiff_t count = 0;
  for (const Graph::Node& node : graph.nodes()) {
    if (!std::ranges::contains(node.reads, id)) continue;
    reader = &node;
    count += std::max<std::ptrdiff_t>(std::ranges::count(node.proto->input(), graph[id].name), 1);
  }
  return count == 1 ? reader : nullptr;
}

std::optional<int> signed_zero_point(const Graph& graph, const onnx::NodeProto& node) {
  if (input_of(node, 2).empty()) return std::nullopt;
  const Graph::ValueFacts& zero = graph[graph.id_of(node.input(2))];
  if (zero.dense == nullptr || zero.overridable ||
      zero.dense->data_type() != onnx::TensorProto::INT8 || weight_bytes(*zero.dense) != 1)
    return std::nullopt;
  return value_of(*zero.dense, *std::make_shared<Pool>()).bytes.as<const std::int8_t>().front();
}

}  // namespace

PerValue<HalfValue> find_half_values(const Graph& graph) {
  const onnx::GraphProto optimised = optimised_graph(graph.model());
  std::unordered_map<std::string_view, HalfValue> made;
  for (const onnx::NodeProto& node : optimised.node()) {
    for (const std::string_view name : node.output()) {
      if (!name.starts_with(widened_prefix))
        made.emplace(name, HalfValue::narrow);
      else if (!is_standard(node, "Cast"))
        made[name.substr(widened_prefix.size())] = HalfValue::wide;
    }
  }
  PerValue<HalfValue> halves(graph, HalfValue::gone);
  for (const Graph::Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) {
      if (const auto found = made.find(graph[id].name); found != made.end())
        halves[id] = found->second;
    }
  }
  return halves;
}

std::optional<std::uint8_t> unsigned_zero_point(const Graph& graph, ValueId id) {
#ifndef __x86_64__
  return std::nullopt;
#endif
  const auto is_output = [&](ValueId value) {
    return std::ranges::contains(graph.outputs(), value, &Graph::Output::id);
  };
  if (made_by(graph, id) != "QuantizeLinear" || is_output(id)) return std::nullopt;
  const Graph::Node* reader = only_reader(graph, id);
  if (reader == nullptr || reader->proto->op_type() != "DequantizeLinear") return std::nullopt;
  // Each further reader of the floats gets a DequantizeLinear of its own.
  const ValueId floats = reader->outputs.front();
  const auto reads_floats = [&](const Graph::Node& node) {
    return std::ranges::contains(node.reads, floats);
  };
  if (is_output(floats) ? std::ranges::any_of(graph.nodes(), reads_floats)
                        : only_reader(graph, floats) == nullptr)
    return std::nullopt;
  const std::optional<int> zero = signed_zero_point(graph, *reader->proto);
  if (!zero || zero != signed_zero_point(graph, *graph.nodes()[graph[id].producer].proto))
    return std::nullopt;
  return static_cast<std::uint8_t>(*zero + 128);
}

std::set<ValueId> find_shared_scales(const Graph& graph) {
  // Small weights of equal contents count as one.
  const auto identity = [&](ValueId id) {
    constexpr std::uint64_t most_elements = 8;
    const onnx::TensorProto* weight = graph[id].dense;
    if (weight == nullptr || graph[id].overridable) return graph[id].name;
    const ValueType type = type_of(*weight);
    if ((type.element != DataType::fp32 && type.element != DataType::fp16) ||
        weight_bytes(*weight) > tensor_bytes(type.element, most_elements))
      return graph[id].name;
    const Value value = value_of(*weight, *std::make_shared<Pool>());
    return format_shape(value.shape) + std::string(value.bytes.text());
  };
  std::unordered_map<std::string, int> readers;
  for (const auto* nodes : {&graph.nodes(), &graph.constant_nodes()}) {
    for (const Graph::Node& node : *nodes) {
      for (const ValueId id : node.reads) readers[identity(id)] += 1;
    }
  }
  std::set<ValueId> scales;
  for (const Graph::Node& node : graph.nodes()) {
    const bool multiplies = is_standard(*node.proto, "MatMul") || is_standard(*node.proto, "Gemm");
    if (!multiplies || node.reads.size() < 2 ||
        graph[node.reads[1]].origin != Graph::Origin::constant)
      continue;
    const Graph::Node& source = graph.constant_nodes()[graph[node.reads[1]].producer];
    if (source.proto->op_type() != "DequantizeLinear" || source.reads.size() < 2) continue;
    if (std::ranges::any_of(std::array{node.reads[1], source.reads[0], source.reads[1]},
                            [&](ValueId id) { return readers[identity(id)] > 1; }))
      scales.insert(source.reads[1]);
  }
  return scales;
}

// Fusions join a cheap node to the one that feeds it: a bias, an activation, a norm's parts.
bool splits_fusion(const Graph& graph, Position position) {
  constexpr std::array followers{"Add",
                                 "Sub",
                                 "Mul",
                                 "Div",
                                 "Pow",
                                 "Sqrt",
                                 "Erf",
                                 "Tanh",
                                 "Relu",
                                 "LeakyRelu",
                                 "Clip",
                                 "Sigmoid",
                                 "HardSigmoid",
                                 "Gelu",
                                 "Cast",
                                 "ReduceMean",
                                 "BatchNormalization",
                                 "LayerNormalization",
                                 "MatMulInteger"};
  if (position == graph.nodes().size()) return false;
  const Graph::Node& node = graph.nodes()[position];
  return std::ranges::contains(followers, node.proto->op_type()) &&
         std::ranges::any_of(node.reads, [&](ValueId id) {
           return graph[id].origin == Graph::Origin::computed && graph[id].producer + 1 == position;
         });
}

std::vector<bool> changes_rounding(const Graph& graph, const Sizes& sizes) {
  PerValue<std::uint8_t> tied(graph);
  tie_quantised_groups(graph, sizes, tied);
  tie_double_quantisations(graph, tied);
  tie_between_transposes(graph, tied);
  tie_half_values(graph, sizes, tied);

  // A tie holds from a value's node to its last reader, though it may be an output too.
  std::vector<bool> changes(graph.nodes().size() + 1);
  Position earliest = graph.nodes().size();
  bool quantises_later = false;
  for (Position position = graph.nodes().size(); position-- > 1;) {
    const Graph::Node& node = graph.nodes()[position];
    for (const ValueId id : node.reads) {
      if (graph[id].origin == Graph::Origin::computed && tied[id] != 0)
        earliest = std::min(earliest, graph[id].producer);
    }
    // A fusion moves only the last bits, but a quantisation can make a whole step of that.
    quantises_later = quantises_later || node.proto->op_type().ends_with("QuantizeLinear");
    changes[position] = earliest < position || (quantises_later && splits_fusion(graph, position));
  }
  return changes;
}

}  // namespace stagepipe
