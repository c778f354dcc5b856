#pragma once

#include <string>

#include "graph/probe.h"
#include "model/model.h"

namespace stagepipe {

// A stored graph in Graphviz's language. Edges show `types`, or else what the graph declares.
[[nodiscard]] std::string draw_graph(const onnx::GraphProto& graph, ValueTypes types);

}  // namespace stagepipe
