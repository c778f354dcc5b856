#pragma once

#include "graph/graph.h"
#include "graph/sizes.h"

namespace stagepipe {

// One of a node's subgraphs as a model of its own, only to be sized. What it captures becomes its
// inputs and weights, and a loop's inputs have the types of its first round.
[[nodiscard]] Model body_as_model(const Graph& graph, const Sizes& sizes, const Graph::Node& node,
                                  const onnx::GraphProto& body);

}  // namespace stagepipe
