#include "graph/passes/sharing/share_out.h"

#include <algorithm>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "graph/kinds/packed.h"
#include "graph/passes/sharing/region.h"
#include "model/sort.h"

namespace stagepipe {
namespace {

// A part of the graph is shared out for all members, or for none.
class GroupWriter {
 public:
  GroupWriter(const Graph& graph, std::uint32_t members)
      : graph_(graph), sizes_(size_values(graph, packed_shapes({5, 3, 5}))) {
    for (std::uint32_t member = 0; member < members; ++member)
      writers_.emplace_back(graph, sizes_, member, members);
  }

  [[nodiscard]] bool has_shared(Position position) const {
    return writers_.front().nodes.contains(position);
  }

  void attempt(const std::function<void(MemberWriter&)>& write) {
    std::vector<MemberWriter> trials;
    try {
      for (const MemberWriter& writer : writers_)
        write(trials.emplace_back(graph_, sizes_, writer.member(), writer.members()));
    } catch (const Unshareable&) {
      return;
    }
    if (std::ranges::any_of(trials.front().nodes | std::views::keys,
                            std::bind_front(&GroupWriter::has_shared, this)))
      return;
    for (auto [writer, trial] : std::views::zip(writers_, trials)) {
      writer.nodes.merge(trial.nodes);
      writer.constants.MergeFrom(trial.constants);
    }
  }

  [[nodiscard]] Model model_of(std::uint32_t member) const {
    const MemberWriter& writer = writers_[member];
    Model model = graph_.model();
    onnx::GraphProto& graph = *model.proto.mutable_graph();
    graph.clear_node();
    std::set<std::string> added;
    for (const onnx::TensorProto& weight : writer.constants.initializer()) {
      if (added.insert(weight.name()).second) *graph.add_initializer() = weight;
    }
    for (const Graph::Node& node : graph_.constant_nodes()) *graph.add_node() = *node.proto;
    for (const onnx::NodeProto& node : writer.constants.node()) {
      if (added.insert(node.name()).second) *graph.add_node() = node;
    }
    for (const auto& [position, node] : std::views::enumerate(graph_.nodes())) {
      if (has_shared(position))
        graph.mutable_node()->MergeFrom(writer.nodes.at(position));
      else
        *graph.add_node() = *node.proto;
    }
    sort_nodes(graph);
    drop_unread_weights(graph);
    return model;
  }

 private:
  const Graph& graph_;
  Sizes sizes_;
  std::vector<MemberWriter> writers_;
};

bool looks_tokens_up(const onnx::NodeProto& node) {
  return (is_standard(node, "Gather") || is_contrib(node, "GatherBlockQuantized")) &&
         node.input(1) == PackedInput::tokens;
}

void check_is_shared(const GroupWriter& group, Position position, const onnx::NodeProto& attention,
                     std::uint32_t members) {
  if (const std::int64_t heads = integer_attribute(attention, "heads");
      std::cmp_less(heads, members)) {
    fail(ErrorKind::invalid, "--tensor-parallel is {}, and {} has only {} heads to share out",
         members, describe_node(attention), heads);
  }
  if (group.has_shared(position)) return;
  fail(ErrorKind::invalid,
       "--tensor-parallel cannot share out {}: the nodes around it are not known to keep its heads "
       "apart; leave the option out",
       describe_node(attention));
}

}  // namespace

std::vector<Model> share_out(const Graph& graph, std::uint32_t members) {
  PerValue<int> readers(graph);
  for (const Graph::Node& node : graph.nodes()) {
    for (const ValueId id : node.reads) ++readers[id];
  }
  for (const Graph::Output& output : graph.outputs()) ++readers[output.id];

  GroupWriter group(graph, members);
  bool is_last_product = true;
  for (Position position = graph.nodes().size(); position-- > 0;) {
    const onnx::NodeProto& node = *graph.nodes()[position].proto;
    if (is_paged_attention(node)) check_is_shared(group, position, node, members);
    if (is_experts(node))
      group.attempt([&](MemberWriter& writer) { writer.keep_experts(position); });
    if (is_contrib(node, "MoE") || is_contrib(node, "QMoE"))
      group.attempt([&](MemberWriter& writer) { writer.keep_foreign_experts(position); });
    if (looks_tokens_up(node))
      group.attempt([&](MemberWriter& writer) { writer.keep_table_rows(position); });
    if (!is_matrix_product(graph, node) || group.has_shared(position)) continue;
    group.attempt([&](MemberWriter& writer) {
      if (!is_last_product) return share_region(graph, readers, position, writer);
      const std::int64_t columns = writer.shape_of(node.output(0)).back();
      writer.keep_columns(position, {even_part(columns, 1, writer.member(), members)}, true);
    });
    is_last_product = false;
  }
  std::vector<Model> models;
  models.reserve(members);
  for (std::uint32_t member = 0; member < members; ++member)
    models.push_back(group.model_of(member));
  return models;
}

}  // namespace stagepipe
