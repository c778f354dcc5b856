#pragma once

#include <functional>
#include <string>

#include "graph/passes/packing/trials.h"

namespace stagepipe {

// The one axis of a value that grows with the tokens. Each has `width` places in a row on it.
struct TokenAxis {
  std::int64_t axis = 0;
  std::int64_t width = 1;
};

// Whether each element of its result comes from those of its inputs at the same place.
[[nodiscard]] bool is_by_element(const onnx::NodeProto& node);

// Declines a value that has no such axis, or whose shape depends on the past.
[[nodiscard]] TokenAxis token_axis(const Trials& trials, const std::string& name);

// Whether the node's results for each token provably come from that token's inputs alone. Its
// inputs that `varies` picks have a token axis; the others are constant, or only give a shape.
// Declines if not.
void require_token_by_token(const Trials& trials, const onnx::NodeProto& node,
                            const std::function<bool(const std::string&)>& varies);

// Whether it is a Slice along the tokens that keeps them all. Its settings must be evaluated.
[[nodiscard]] bool slices_all_tokens(const Trials& trials, const onnx::NodeProto& node);

}  // namespace stagepipe
