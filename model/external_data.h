#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "model/model.h"

namespace stagepipe {

struct ExternalRange {
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  // If not 0, the tensor is some columns of a matrix whose rows are this many bytes apart. This is
  // not ONNX's: only our passes make such a range, and ONNX Runtime never sees one.
  std::uint64_t stride = 0;
};

// Nothing if the tensor holds its own data. Throws `invalid` if its entries make no sense.
[[nodiscard]] std::optional<ExternalRange> external_range(const onnx::TensorProto& tensor);
void set_external_range(onnx::TensorProto& tensor, const ExternalRange& range);

// Checks every external range against its file, and fills in `model.folder` and `model.files`.
// ONNX Runtime follows no link out of a folder, so locations are rewritten to name real files
// below one real folder. Small tensors are read in, because shape inference needs their values.
void resolve_external_data(Model& model);

// Calls `take` with the tensor's bytes, in order, a piece at a time.
void read_external_data(const onnx::TensorProto& tensor, const std::filesystem::path& folder,
                        const std::function<void(std::string_view)>& take);

// Some of the bytes of a tensor of numbers, wherever it keeps them; with a stride, whole rows.
// Throws `model_changed`.
[[nodiscard]] std::string read_tensor_bytes(const onnx::TensorProto& tensor,
                                            const std::filesystem::path& folder,
                                            std::uint64_t offset, std::size_t count);

// A part of a tensor of numbers that is seen as `rows` rows of `units` equal pieces each: pieces
// `begin` to `end` of every row. It has no name, and the shape `dims`, whose first is `rows` unless
// there is only one. Nothing if those pieces are not whole bytes.
struct TensorPart {
  std::int64_t rows = 1;
  std::int64_t units = 1;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::vector<std::int64_t> dims;
};
[[nodiscard]] std::optional<onnx::TensorProto> part_of_tensor(const onnx::TensorProto& tensor,
                                                              const TensorPart& part,
                                                              const std::filesystem::path& folder);

// Both models are serialised.
[[nodiscard]] std::string with_strided_weights_read(const std::string& model,
                                                    const std::filesystem::path& folder);

// Where a location in that model's file leads. Throws `invalid` if it is missing or out of bounds.
[[nodiscard]] std::filesystem::path find_data_file(const std::filesystem::path& model,
                                                   const std::string& location);

}  // namespace stagepipe
