#pragma once

#include <filesystem>
#include <string>
#include <unordered_map>
#include <vector>

#include <onnx/onnx_pb.h>

#include "kernels/matrix.h"

namespace stagepipe {

// Repacks a product node's matrices straight from their files, a few columns at a time.
class MatrixReader {
 public:
  using Weights = std::unordered_map<std::string, const onnx::TensorProto*>;

  // Reads the scales, to find the narrowest type that holds them. The arguments must outlive it.
  MatrixReader(const onnx::NodeProto& node, const Weights& weights,
               const std::filesystem::path& folder);

  [[nodiscard]] const kernels::MatrixForm& form() const { return form_; }
  // Fills `form().bytes()` bytes. Throws `model_changed`.
  void pack_into(std::byte* packed) const;
  // As a Product takes it. Empty if there is none.
  [[nodiscard]] std::vector<float> bias() const;

 private:
  struct Columns {
    int matrix = 0;
    std::size_t begin = 0;
    std::size_t count = 0;
  };

  void pack_floats_into(std::byte* packed) const;
  [[nodiscard]] std::vector<Columns> pieces() const;
  [[nodiscard]] const onnx::TensorProto* tensor(int matrix, int part) const;
  [[nodiscard]] std::string read(int part, const Columns& columns) const;
  [[nodiscard]] std::vector<float> read_floats(int part, const Columns& columns) const;
  [[nodiscard]] std::vector<float> read_zeros(const Columns& columns) const;

  const onnx::NodeProto& node_;
  const Weights& weights_;
  const std::filesystem::path& folder_;
  kernels::MatrixForm form_;
};

}  // namespace stagepipe
