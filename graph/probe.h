#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/model.h"
#include "model/value_type.h"

namespace stagepipe {

using InputShapes = std::map<std::string, Shape>;
using ValueTypes = std::unordered_map<std::string, ValueType>;

// Values for inputs, or weights that a request may override, of one boolean or integer.
// Names that the model lacks do nothing.
using InputNumbers = std::map<std::string, std::int64_t>;

struct ProbeOptions {
  InputShapes input_shapes;  // Inputs that are not named keep the shapes that the model declares.
  InputNumbers numbers;
  bool keep_defaults = false;  // Whether weights that a request may override count as constants.
  bool fold_constants = true;  // Finds computed shapes, but runs nodes: guard divisions first.
};

// The types and shapes of `names`, which nodes of the main graph make, as ONNX Runtime derives them
// from the inputs alone. It opens a session with no weights in it, and never runs it. ONNX's own
// inference is no substitute: it stops at computed shapes and at com.microsoft operators.
// Throws `invalid` if ONNX Runtime cannot load the model.
[[nodiscard]] ValueTypes probe(const Model& model, const std::vector<std::string>& names,
                               const ProbeOptions& options);

// The model as `probe` opens it, with its large weights as inputs.
[[nodiscard]] onnx::ModelProto without_weights(const Model& model);

// What ONNX Runtime would run in place of the whole model, but for fusions that need the contents
// of large weights. Throws as `probe` does.
[[nodiscard]] onnx::GraphProto optimised_graph(const Model& model);

// The outputs of `graph`, which has no inputs and is made of the model's nodes and weights.
// Throws `invalid`, with ONNX Runtime's reason.
[[nodiscard]] NamedValues evaluate(const Model& model, onnx::GraphProto graph);

}  // namespace stagepipe
