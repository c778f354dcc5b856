#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "graph/graph.h"
#include "graph/probe.h"
#include "stagepipe/model_facts.h"

namespace stagepipe {

// The main graph's inputs, but for those that are weights.
[[nodiscard]] std::vector<ValueInfo> declared_inputs(const onnx::GraphProto& graph);

// Whether an open dimension that the user left out gets a size, or leaves its input without a
// shape.
enum class Defaults : std::uint8_t { use, none };

// A shape for every input of known rank. An open dimension that the user left out gets 1 if it is a
// batch, 224 if it is a side of an image, 3 if it is an image's channels, and 128 otherwise. Throws
// `invalid` for a choice that the model does not have or allow.
[[nodiscard]] InputShapes choose_input_shapes(const std::vector<ValueInfo>& inputs,
                                              const InputSizes& choices,
                                              Defaults defaults = Defaults::use);
[[nodiscard]] InputShapes choose_input_shapes(const Graph& graph, const InputSizes& choices);

}  // namespace stagepipe
