#pragma once

#include <filesystem>
#include <memory>

#include "tensor/value.h"

namespace stagepipe {

struct Model;

// A whole model in plain ONNX Runtime with its default settings: what answers are checked against.
// It shares none of stagepipe's model reading, and needs memory for all the weights.
class UnsplitModel {
 public:
  explicit UnsplitModel(const std::filesystem::path& path);
  // For what plain ONNX Runtime cannot open from a file: a bundle's stages, joined; or a stored
  // model with operators or outputs added. A built-in operator is replaced only if it does not load
  // otherwise.
  explicit UnsplitModel(const Model& model);
  ~UnsplitModel();
  UnsplitModel(const UnsplitModel&) = delete;
  UnsplitModel& operator=(const UnsplitModel&) = delete;

  // All outputs, in the graph's order. What is not a tensor goes in and out as its parts.
  [[nodiscard]] NamedValues run(NamedValues inputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stagepipe
