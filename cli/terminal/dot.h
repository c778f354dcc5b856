#pragma once

#include <string>

#include "partitioner/planning/planning.h"

namespace stagepipe {

// The plan in Graphviz's language: a cluster for each stage, and each cut's bytes on the edge
// between two. A stage has ten boxes at most, each a run of nodes, so that a model of any size
// stays readable.
[[nodiscard]] std::string draw_plan(const SizedModel& model, const Partition& partition);

}  // namespace stagepipe
