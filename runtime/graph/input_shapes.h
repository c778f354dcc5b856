#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/graph/graph.h"
#include "runtime/model/probe.h"

namespace stagepipe {

// What the user said about the sizes to plan for.
struct SizeChoices {
  std::map<std::string, std::int64_t> dimensions;  // By the model's name for a dimension.
  InputShapes shapes;                              // These win.
};

// A shape for every input of known rank. An open dimension that the user left out gets 1 if it is a
// batch, 224 if it is a side of an image, 3 if it is an image's channels, and 128 otherwise. Throws
// `invalid` for a choice that the model does not have or allow.
[[nodiscard]] InputShapes choose_input_shapes(const Graph& graph, const SizeChoices& choices);

}  // namespace stagepipe
