#include "backend/matrix_reader.h"

#include <algorithm>
#include <cstring>

#include "backend/kernel_nodes.h"
#include "base/byte_size.h"
#include "model/external_data.h"
#include "model/walk.h"
#include "tensor/data_type.h"

namespace stagepipe {

using kernels::MatrixForm;

MatrixReader::MatrixReader(const onnx::NodeProto& node, const Weights& weights,
                           const std::filesystem::path& folder)
    : node_(node), weights_(weights), folder_(folder), form_(matrix_form(node)) {
  for (const auto type : {MatrixForm::Scales::bf16, MatrixForm::Scales::fp16}) {
    if (form_.bits == 32 || form_.scales != MatrixForm::Scales::fp32) return;
    const bool holds_all = std::ranges::all_of(pieces(), [&](const Columns& columns) {
      return kernels::holds_exactly(type, read_floats(MatrixInput::scales, columns));
    });
    if (holds_all) form_.scales = type;
  }
}

std::vector<MatrixReader::Columns> MatrixReader::pieces() const {
  const std::size_t step = std::max(1UZ, 256_KiB / (form_.blocks() * form_.block));
  std::vector<Columns> all;
  for (int matrix = 0; matrix < (form_.is_gated ? 2 : 1); ++matrix) {
    for (std::size_t begin = 0; begin < form_.columns; begin += step)
      all.push_back({matrix, begin, std::min(step, form_.columns - begin)});
  }
  return all;
}

const onnx::TensorProto* MatrixReader::tensor(int matrix, int part) const {
  const std::string name = input_of(node_, MatrixInput::index(matrix, part));
  return name.empty() ? nullptr : weights_.at(name);
}

// Each of a matrix's tensors has its columns one after another.
std::string MatrixReader::read(int part, const Columns& columns) const {
  const onnx::TensorProto& stored = *tensor(columns.matrix, part);
  const std::size_t each = weight_bytes(stored) / form_.columns;
  return read_tensor_bytes(stored, folder_, columns.begin * each, columns.count * each);
}

std::vector<float> MatrixReader::read_floats(int part, const Columns& columns) const {
  return to_floats(data_type_from_onnx(tensor(columns.matrix, part)->data_type()),
                   Buffer(read(part, columns)));
}

std::vector<float> MatrixReader::read_zeros(const Columns& columns) const {
  if (form_.zeros == MatrixForm::Zeros::floats) return read_floats(MatrixInput::zeros, columns);
  std::vector<float> zeros(columns.count * form_.blocks());
  if (form_.zeros == MatrixForm::Zeros::midpoint) return zeros;
  const std::string bytes = read(MatrixInput::zeros, columns);
  for (std::size_t i = 0; i < zeros.size(); ++i) {
    const std::size_t bit = i % form_.blocks() * form_.bits;
    const unsigned byte = static_cast<std::uint8_t>(
        bytes[i / form_.blocks() * (bytes.size() / columns.count) + bit / 8]);
    zeros[i] = static_cast<float>((byte >> (bit % 8)) % (1U << form_.bits));
  }
  return zeros;
}

// These lie row by row.
void MatrixReader::pack_floats_into(std::byte* packed) const {
  const std::size_t row_bytes = form_.columns * sizeof(float);
  const std::size_t step = std::max(1UZ, 1_MiB / row_bytes);
  for (std::size_t first = 0; first < form_.depth; first += step) {
    const std::string rows =
        read_tensor_bytes(*tensor(0, MatrixInput::weights), folder_, first * row_bytes,
                          std::min(step, form_.depth - first) * row_bytes);
    kernels::pack_rows(form_, first, std::as_bytes(std::span(rows)), packed);
  }
}

void MatrixReader::pack_into(std::byte* packed) const {
  std::memset(packed, 0, form_.bytes());
  if (form_.bits == 32) return pack_floats_into(packed);
  for (const Columns& columns : pieces()) {
    const std::string codes = read(MatrixInput::weights, columns);
    const std::vector<float> scales = read_floats(MatrixInput::scales, columns);
    const std::vector<float> zeros = read_zeros(columns);
    for (std::size_t i = 0; i < columns.count; ++i) {
      kernels::pack_column(
          form_, columns.begin + i, columns.matrix,
          {reinterpret_cast<const std::uint8_t*>(codes.data()) + i * codes.size() / columns.count,
           &scales[i * form_.blocks()], &zeros[i * form_.blocks()]},
          packed);
    }
  }
}

std::vector<float> MatrixReader::bias() const {
  std::vector<float> bias;
  const std::size_t width = form_.panel_width();
  for (int matrix = 0; matrix < 2; ++matrix) {
    if (tensor(matrix, MatrixInput::bias) == nullptr) continue;
    bias.resize(form_.panels() * MatrixForm::panel_columns);
    const std::vector<float> stored = read_floats(MatrixInput::bias, {matrix, 0, form_.columns});
    for (std::size_t column = 0; column < stored.size(); ++column) {
      bias[column / width * MatrixForm::panel_columns + matrix * width + column % width] =
          stored[column];
    }
  }
  return bias;
}

}  // namespace stagepipe
