#pragma once

#include "graph/kinds/state.h"

namespace stagepipe {

// The caches of a decoder in the usual export's form. Empty if the stored graph is not one.
[[nodiscard]] std::vector<StateNames> find_decoder_caches(const onnx::GraphProto& graph);
inline constexpr const char* decoder_flag = "use_cache_branch";

// For `rows` sequences that each add `tokens` to a cache of `past`.
[[nodiscard]] InputShapes decoder_shapes(const Graph& graph, std::int64_t rows, std::int64_t tokens,
                                         std::int64_t past);

[[nodiscard]] State decoder_state(const Graph& graph, const std::vector<StateNames>& caches);

}  // namespace stagepipe
