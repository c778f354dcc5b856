#include "graph/cut/extract.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "backend/ort/lowering.h"
#include "graph/cut/cut_ports.h"
#include "graph/cut/device_kernels.h"
#include "graph/cut/float_products.h"
#include "graph/cut/index_checks.h"
#include "graph/cut/stage_model.h"
#include "graph/kinds/encoder.h"
#include "graph/kinds/packed.h"
#include "model/external_data.h"
#include "model/graph_edits.h"
#include "model/sort.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

// Whether it is packed, with a row for each token of text. An encoder of speech has many more
// rows, for which ONNX Runtime's product is the faster.
bool has_few_rows(const Graph& graph, Phase phase) {
  const auto takes = [&](const char* input) {
    return std::ranges::contains(graph.model().proto.graph().input(), input,
                                 &onnx::ValueInfoProto::name);
  };
  return takes(PackedInput::tokens) && (phase == Phase::decoder || takes(SourceEncoder::tokens));
}

// A quantised group goes by its operator's name.
void label_segment(std::span<const Graph::Node> nodes, proto::Segment& segment) {
  const auto main = std::ranges::find_if(nodes, [](const Graph::Node& node) {
    return !node.proto->op_type().ends_with("uantizeLinear");
  });
  const onnx::NodeProto& node = *(main != nodes.end() ? *main : nodes.front()).proto;
  segment.set_node(node.name());
  segment.set_op_type(node.op_type());
}

void bind_port(proto::Binding& binding, const std::string& name, ValueId id) {
  binding.set_name(name);
  binding.set_id(std::to_underlying(id));
}

onnx::ModelProto write_segment(CutFacts& facts, Position begin, Position end, Phase phase,
                               bool is_on_device, proto::Segment& segment) {
  const Graph& graph = facts.graph;
  onnx::ModelProto model = start_model(graph, begin, end);
  onnx::GraphProto& part = *model.mutable_graph();
  CutPorts ports(facts, part, begin, end, is_on_device);
  const auto nodes = std::span(graph.nodes()).subspan(begin, end - begin) |
                     std::views::filter([&](auto& node) { return node.phase == phase; }) |
                     std::ranges::to<std::vector>();
  const std::set<ValueId> read = values_read(nodes);
  for (const ValueId id : facts.liveness.live_at(begin)) {
    if (graph[id].phase != phase) continue;
    if (!facts.liveness.is_live(id, end)) segment.add_releases(std::to_underlying(id));
    if (!read.contains(id)) continue;
    bind_port(*segment.add_inputs(), ports.add_input(id), id);
    segment.mutable_inputs()->rbegin()->set_is_optional(graph[id].overridable);
  }
  for (const Graph::Node& node : nodes) {
    onnx::NodeProto& copy = *part.add_node() = *node.proto;
    if (node.proto->domain() == kernel_domain) segment.set_has_kernel_nodes(true);
    for (const ValueId id : node.outputs) {
      facts.made_on_device.erase(id);  // By another replica.
      if (is_on_device) facts.made_on_device.insert(id);
      if (facts.liveness.is_live(id, end))
        bind_port(*segment.add_outputs(), ports.add_output(id), id);
      else if (graph[id].declared != nullptr)
        *part.add_value_info() = *graph[id].declared;
    }
    ports.make_unsigned(copy, node);
  }
  if (nodes.size() < end - begin) {  // The other phases' constants go.
    sort_nodes(part);
    drop_unread_weights(part);
  }
  ports.keep_scales_shared();
  if (is_on_device && segment.has_kernel_nodes()) use_device_kernels(model, segment);
  if (is_on_device) add_index_checks(model);
  if (!is_on_device && has_few_rows(graph, phase) && use_own_float_products(model))
    segment.set_has_kernel_nodes(true);
  label_segment(nodes, segment);
  segment.set_begin(static_cast<std::uint32_t>(begin));
  segment.set_phase(std::to_underlying(phase));
  return model;
}

CutFacts find_cut_facts(const Graph& graph, const std::vector<SegmentBounds>& stages) {
  CutFacts facts{graph, Liveness(graph), {}, PerValue<HalfValue>(graph), find_shared_scales(graph)};
  facts.bound_types = probe_live_values(graph, facts.liveness,
                                        stages | std::views::join | std::ranges::to<std::vector>());
  if (std::ranges::contains(facts.bound_types | std::views::values, DataType::fp16,
                            &ValueType::element))
    facts.halves = find_half_values(graph);
  return facts;
}

proto::Program start_program(const Model& model) {
  proto::Program program;
  program.set_folder(model.folder.string());
  for (const OperatorSet::Library& library : model.operators->libraries()) {
    proto::OperatorLibrary& entry = *program.add_libraries();
    entry.set_path(library.path.string());
    entry.set_sha256(library.sha256);
  }
  return program;
}

// Adds the locations of the segment's weights to `locations`.
void set_model(proto::Segment& segment, onnx::ModelProto part, const Model& model,
               std::set<std::string>& locations) {
  for (const onnx::TensorProto* tensor : all_tensors(part)) {
    const std::optional<ExternalRange> range = external_range(*tensor);
    if (range) locations.insert(range->location);
    if (range && range->stride > 0) segment.set_has_strided_weights(true);
  }
  segment.set_model(serialize_for_ort(std::move(part), model));
}

void list_files(const Model& model, const std::set<std::string>& locations,
                proto::Program& program) {
  for (const std::string& location : locations) {
    proto::WeightFile& file = *program.add_files();
    file.set_path((model.folder / location).string());
    file.set_fingerprint(model.files.at(location));
  }
}

// A subgraph reads the main graph's values too. Its weights become weights of that one.
void lift_weights(onnx::GraphProto& main) {
  std::map<std::string, onnx::TensorProto> lifted;
  for_each_graph(main, [&](onnx::GraphProto& graph) {
    if (&graph == &main) return;
    std::unordered_map<std::string, std::string> names;
    google::protobuf::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto& weight) {
      if (Model::keeps_inline(weight)) return false;
      lifted[names[weight.name()] = fmt::format("lifted {}", lifted.size())] = weight;
      return true;
    });
    rename_values(graph, names);
  });
  for (const auto& [name, weight] : lifted) (*main.add_initializer() = weight).set_name(name);
}

}  // namespace

std::vector<proto::Program> extract_programs(const Graph& graph,
                                             const std::vector<SegmentBounds>& stages,
                                             const std::vector<bool>& on_device) {
  const Model& model = graph.model();
  CutFacts facts = find_cut_facts(graph, stages);
  std::vector<proto::Program> programs;
  for (const SegmentBounds& bounds : stages) {
    const bool is_on_device = !on_device.empty() && on_device[programs.size()];
    proto::Program& program = programs.emplace_back(start_program(model));
    std::set<std::string> locations;
    for (const auto [begin, end] : bounds | std::views::pairwise) {
      for (const Phase phase : std::span(graph.nodes()).subspan(begin, end - begin) |
                                   std::views::transform(&Graph::Node::phase) |
                                   std::ranges::to<std::set>()) {
        proto::Segment& segment = *program.add_segments();
        onnx::ModelProto part = write_segment(facts, begin, end, phase, is_on_device, segment);
        set_model(segment, std::move(part), model, locations);
      }
    }
    list_files(model, locations, program);
  }
  return programs;
}

proto::Program weightless_program(const Graph& graph) {
  Model model = graph.model();
  proto::Segment unused;
  use_device_kernels(model.proto, unused);
  proto::Program program = start_program(model);
  lift_weights(*model.proto.mutable_graph());
  std::set<std::string> locations;  // Of what lies in attributes.
  set_model(*program.add_segments(), without_weights(model), model, locations);
  list_files(model, locations, program);
  return program;
}

}  // namespace stagepipe
