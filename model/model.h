#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "base/error.h"
#include "base/printable.h"
#include "tensor/operator_set.h"

namespace stagepipe {

// A model without its weights. Every tensor that it does not keep inline is external data that
// points at the bytes where they already lie, even if that is inside the model's own file.
struct Model {
  static constexpr std::uint64_t max_inline_bytes = 1024;

  // Whether a tensor's values are kept in the graph. Shape inference reads lists of integers.
  [[nodiscard]] static bool keeps_inline(const onnx::TensorProto& tensor);

  std::filesystem::path path;  // As the user named it.
  std::uint64_t fingerprint = 0;

  // Ready to be cut: local functions are inlined; every node has a name of its own; the graph is
  // sorted and has no dead nodes; constants are initializers, and no initializer is an input;
  // no output is a weight; integer divisions are guarded; registered operators are marked.
  onnx::ModelProto proto;

  Operators operators = std::make_shared<OperatorSet>();
  std::map<std::string, onnx::ValueInfoProto>
      overridable;                              // Weights that the file lists as inputs.
  std::vector<onnx::TensorProto> fixed_inputs;  // No longer among the inputs.

  std::filesystem::path folder;                // What external data is relative to.
  std::map<std::string, std::uint64_t> files;  // Each location, and its file's fingerprint.
};

// The graph as it is stored. Reads no large weight. Throws `invalid`, saying what the file is if it
// is not a model.
[[nodiscard]] Model read_stored_model(const std::filesystem::path& path);

// Notes in `model.overridable` which weights were inputs.
void drop_weights_from_inputs(Model& model);

// The locations of the model's external data, as its file gives them.
[[nodiscard]] std::set<std::string> data_locations(const std::filesystem::path& path);

// Whatever goes wrong in `work` is the fault of the model at `path`.
template <class Work>
void blaming(const std::filesystem::path& path, const Work& work) {
  try {
    work();
  } catch (const std::exception& exception) {
    throw Error(ErrorKind::invalid, to_error(exception).what()).at(quote(path.string()));
  }
}

}  // namespace stagepipe
