#pragma once

#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/input_shapes.h"

namespace stagepipe {

// An output that is kept on its rank, as the sequence's next input.
struct StateNames {
  std::string input;
  std::string output;
};

struct StatePair {
  ValueId input{};
  ValueId output{};
  Shape initial_shape;   // Of one sequence's zeros.
  int length_axis = -1;  // The one that grows, if any does.
  Position begin = 0;    // The nodes that touch its bytes lie between these.
  Position end = 0;
  std::vector<Position> shape_readers;  // A decoder's may lie in other stages.
};

struct State {
  std::vector<StatePair> pairs;
  bool is_decoder = false;
};

// The caches of a decoder in the usual export's form. Empty if the stored graph is not one.
[[nodiscard]] std::vector<StateNames> find_decoder_caches(const onnx::GraphProto& graph);
inline constexpr const char* decoder_flag = "use_cache_branch";

// For `rows` sequences that each add `tokens` to a cache of `past`.
[[nodiscard]] InputShapes decoder_shapes(const Graph& graph, std::int64_t rows, std::int64_t tokens,
                                         std::int64_t past);

[[nodiscard]] State decoder_state(const Graph& graph, const std::vector<StateNames>& caches);

// An open dimension starts at 0 if it grows, and else at 1, unless `sizes` sets it. Throws
// `invalid`.
[[nodiscard]] State paired_state(const Graph& graph, const std::vector<StateNames>& names,
                                 const InputSizes& sizes);

// For one request to a model with that state, whose growing axes have reached `length`.
[[nodiscard]] InputShapes paired_shapes(const Graph& graph, const State& state, InputSizes sizes,
                                        std::int64_t length);

}  // namespace stagepipe
