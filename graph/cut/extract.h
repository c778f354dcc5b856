#pragma once

#include <vector>

#include "graph/graph.h"
#include "graph/segments.h"
#include "proto/program.pb.h"

namespace stagepipe {

// A program for each stage. A segment's graph has its nodes and only the weights that they need;
// its inputs are the live values that it reads, and its outputs those it makes that stay live. Only
// tensors may be live at a bound. Each phase gets segments of its own. `on_device` is empty, or has
// an entry for each stage.
[[nodiscard]] std::vector<proto::Program> extract_programs(const Graph& graph,
                                                           const std::vector<SegmentBounds>& stages,
                                                           const std::vector<bool>& on_device = {});

// The whole graph for a device, to be loaded but never run: it shows which nodes the device takes.
[[nodiscard]] proto::Program weightless_program(const Graph& graph);

}  // namespace stagepipe
