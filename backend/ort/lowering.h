#pragma once

#include <string>

#include <onnx/onnx_pb.h>

#include "model/model.h"
#include "tensor/operator_set.h"

namespace stagepipe {

// The form in which ONNX Runtime sees a marked node:
//  - One node of `lowered_domain`, with the original packed in `packed_attribute`.
//  - Its inputs are those that the original gives, and then the Shape of each. ONNX Runtime shows
//    a custom operator an unknown rank as a scalar, and only the Shape's own length tells which.
//  - A `result_type` node follows each output. A custom operator cannot state an unknown rank
//    either, so it states `unknown_rank` open dimensions, and that node hides them.
inline constexpr const char* lowered_domain = "stagepipe";
inline constexpr const char* packed_attribute = "node";
inline constexpr const char* result_type = "Result";
inline constexpr std::size_t unknown_rank = 17;

// The operator's own type, then a colon and whatever tells it from others.
[[nodiscard]] std::string lowered_type(const Operator& registered);

// `folder` is what external data is relative to.
void lower_marked_nodes(onnx::ModelProto& model, const OperatorSet& operators,
                        const std::filesystem::path& folder);

// As ONNX Runtime must get it, with `CustomOps`. `proto` is the model's, or a part of it.
[[nodiscard]] std::string serialize_for_ort(onnx::ModelProto proto, const Model& model);

}  // namespace stagepipe
