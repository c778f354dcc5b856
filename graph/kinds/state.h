#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/input_shapes.h"
#include "graph/kinds/decoder_config.h"

namespace stagepipe {

struct StatePair {
  ValueId input{};
  ValueId output{};
  Shape initial_shape;     // Of one sequence's zeros.
  int length_axis = -1;    // The one that grows, if any does.
  bool is_source = false;  // Its output is of the cross phase.
  Position begin = 0;      // The nodes that touch its bytes lie between these.
  Position end = 0;
  std::vector<Position> shape_readers;  // A decoder's may lie in other stages.
};

struct State {
  std::vector<StatePair> pairs;
};

// Empty if the model does not give the value's rank.
[[nodiscard]] std::vector<Dimension> declared_dimensions(const Graph& graph, ValueId id);

// Its shape and growing axis are left for the caller. If it `may_lend_shape`, a node that reads
// only the input's shape does not count as touching it. Throws `invalid`.
[[nodiscard]] StatePair find_state_pair(const Graph& graph, const StateNames& names,
                                        bool may_lend_shape);

// An open dimension starts at 0 if it grows, and else at 1, unless `sizes` sets it. Throws
// `invalid`.
[[nodiscard]] State paired_state(const Graph& graph, const std::vector<StateNames>& names,
                                 const InputSizes& sizes);

// For one request to a model with that state, whose growing axes have reached `length`.
[[nodiscard]] InputShapes paired_shapes(const Graph& graph, const State& state, InputSizes sizes,
                                        std::int64_t length);

}  // namespace stagepipe
