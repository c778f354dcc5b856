#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <onnx/onnx_pb.h>

namespace stagepipe {

// Inputs of one boolean or integer that the user has given a value for good.
using FixedInputs = std::map<std::string, std::int64_t>;

// Makes each a constant, and replaces each If that it decides by the branch that is taken, whose
// nodes can then be cut like any others. Returns the constants. Throws `invalid`.
std::vector<onnx::TensorProto> fix_inputs(onnx::GraphProto& graph, const FixedInputs& fixed);

// Whether the truth of the node's output is that of its first input, or for Not the opposite.
[[nodiscard]] bool passes_flag_on(const onnx::NodeProto& node);

}  // namespace stagepipe
