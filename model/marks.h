#pragma once

#include <optional>
#include <string>

#include <onnx/onnx_pb.h>

#include "model/model.h"
#include "tensor/operator_set.h"

namespace stagepipe {

// A node that a registered operator serves is moved to a domain of its own, so that neither our
// passes nor ONNX Runtime's fusions take it for the built-in one.

// The operator that serves `type` of `domain` in this model. Null if there is none.
[[nodiscard]] const Operator* find_operator(const onnx::ModelProto& model,
                                            const OperatorSet& operators, const std::string& domain,
                                            const std::string& type);

// At any depth. Local functions must have been inlined. Throws `invalid`.
void mark_nodes(onnx::ModelProto& model, const OperatorSet& operators);
void unmark_nodes(onnx::ModelProto& model);

// The node's own domain; nothing unless it is marked.
[[nodiscard]] std::optional<std::string> marked_domain(const onnx::NodeProto& node);

// Inlines the local functions that no registered operator replaces, and marks those operators'
// nodes.
void apply_operators(Model& model);

// In the name of each value that a division's guard makes.
inline constexpr const char* guard_infix = "/divisor check ";

}  // namespace stagepipe
