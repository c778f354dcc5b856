#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <onnx/onnx_pb.h>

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
  // integer divisions are guarded.
  onnx::ModelProto proto;

  std::filesystem::path folder;                // What external data is relative to.
  std::map<std::string, std::uint64_t> files;  // Each location, and its file's fingerprint.
};

// Reads no large weight. Throws `invalid`, saying what the file is if it is not a model.
[[nodiscard]] Model read_model(const std::filesystem::path& path);

}  // namespace stagepipe
