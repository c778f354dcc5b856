#include "model/bundle.h"

#include <algorithm>
#include <unordered_set>

#include "base/printable.h"
#include "model/marks.h"
#include "model/sort.h"
#include "model/walk.h"

namespace stagepipe {

namespace {

void start_from(const onnx::ModelProto& first, onnx::GraphProto& joined) {
  *joined.mutable_input() = first.graph().input();
  for (const auto& entry : first.metadata_props()) {
    if (entry.key().starts_with("stagepipe.output.")) joined.add_output()->set_name(entry.value());
  }
}

}  // namespace

std::string bundle_stage_name(std::size_t rank) { return fmt::format("stage_{}.onnx", rank); }

Model read_bundle(const std::filesystem::path& folder, std::size_t stage_count,
                  Operators operators) {
  Model whole{.path = folder, .operators = std::move(operators)};
  onnx::GraphProto joined;
  // Weights, and the nodes that make constants of them, are in every stage that needs them.
  std::unordered_set<std::string> seen;
  const auto add_new = [&](auto& to, const auto& from, const auto& name_of_item) {
    for (const auto& item : from) {
      if (seen.insert(name_of_item(item)).second) *to.Add() = item;
    }
  };
  for (std::size_t rank = 0; rank < stage_count; ++rank) {
    Model stage = read_stored_model(folder / bundle_stage_name(rank));
    if (rank > 0 && stage.folder != whole.folder) {
      fail(ErrorKind::invalid, "the files of bundle {} must lie in one folder",
           quote(folder.string()));
    }
    whole.folder = stage.folder;
    whole.files.merge(stage.files);
    whole.proto = std::move(stage.proto);
    const onnx::GraphProto& graph = whole.proto.graph();
    if (rank == 0) start_from(whole.proto, joined);
    for (const onnx::ValueInfoProto& input : graph.input()) {
      if (rank > 0 && std::ranges::contains(weight_names(graph), input.name()))
        *joined.add_input() = input;
    }
    add_new(*joined.mutable_initializer(), graph.initializer(),
            [](const auto& weight) { return weight.name(); });
    add_new(*joined.mutable_sparse_initializer(), graph.sparse_initializer(),
            [](const auto& weight) { return weight.values().name(); });
    add_new(*joined.mutable_node(), graph.node(),
            [](const auto& node) { return '\0' + node.name(); });
    joined.mutable_value_info()->MergeFrom(graph.value_info());
    for (onnx::ValueInfoProto& output : *joined.mutable_output()) {
      const auto made =
          std::ranges::find(graph.output(), output.name(), &onnx::ValueInfoProto::name);
      if (made != graph.output().end()) output = *made;
    }
  }
  joined.set_name("bundle");
  *whole.proto.mutable_graph() = std::move(joined);
  try {
    if (whole.proto.graph().output().empty())
      fail(ErrorKind::invalid, "the first lists no outputs");
    drop_weights_from_inputs(whole);
    sort_nodes(*whole.proto.mutable_graph());
  } catch (const Error& error) {
    throw error.at(fmt::format("the stages in {} do not belong together", quote(folder.string())));
  }
  mark_nodes(whole.proto, *whole.operators);
  return whole;
}

}  // namespace stagepipe
