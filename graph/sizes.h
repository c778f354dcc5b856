#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/probe.h"

namespace stagepipe {

// The type and size of every value, for one choice of input shapes.
struct Sizes {
  InputShapes input_shapes;
  PerValue<ValueType> types;
  PerValue<std::uint64_t> bytes;

  // Values whose size depends on data. Each is taken to be as large as the largest input of its
  // node that is not a weight.
  std::vector<ValueId> unsized;

  // Not empty if the model does not work with `input_shapes`: ONNX Runtime's reason.
  std::string shapes_refused;
};

// Throws `invalid` if ONNX Runtime cannot load the model at all.
[[nodiscard]] Sizes size_values(const Graph& graph, const InputShapes& input_shapes,
                                const InputNumbers& numbers = {});

}  // namespace stagepipe
