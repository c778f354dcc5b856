#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"
#include "graph/sizes.h"

namespace stagepipe {

// Why the graph's own shapes and operators show that requests cannot be merged along the first
// axis; nothing if they do not. `one_row` has the shapes of a request of one row.
[[nodiscard]] std::optional<std::string> find_row_mixing(const Graph& graph,
                                                         const InputShapes& one_row);

// A node that makes one result from all rows, as dynamic quantisation does. Null if there is none.
// The two sizes differ only in their number of rows.
[[nodiscard]] const onnx::NodeProto* find_reduction(const Graph& graph, const Sizes& fewer,
                                                    const Sizes& more);

[[nodiscard]] const onnx::NodeProto* find_dynamic_quantisation(const Graph& graph);

[[nodiscard]] InputShapes with_rows(InputShapes shapes, std::int64_t rows);

}  // namespace stagepipe
