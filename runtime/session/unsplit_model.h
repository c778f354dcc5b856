#pragma once

#include <filesystem>
#include <memory>

#include "runtime/value/value.h"

namespace stagepipe {

// A whole model in plain ONNX Runtime with its default settings: what answers are checked against.
// It shares none of stagepipe's model reading, and needs memory for all the weights.
class UnsplitModel {
 public:
  explicit UnsplitModel(const std::filesystem::path& path);
  ~UnsplitModel();
  UnsplitModel(const UnsplitModel&) = delete;
  UnsplitModel& operator=(const UnsplitModel&) = delete;

  // All outputs, in the graph's order.
  [[nodiscard]] NamedValues run(const NamedValues& inputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stagepipe
