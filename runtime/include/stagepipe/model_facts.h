#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "stagepipe/value.h"

namespace stagepipe {

// What a model's file says about itself.
struct Metadata {
  std::string producer;
  std::string producer_version;
  std::int64_t ir_version = 0;
  std::string domain;
  std::int64_t model_version = 0;
  std::string graph_name;
  std::string doc_string;
  std::map<std::string, std::int64_t> opsets;  // By domain. "" is ONNX's own.
  std::map<std::string, std::string> properties;
};

// Of the file as it is stored, with its subgraphs and local functions. Parameters are the elements
// of initializers and of Constant nodes' tensors.
struct ModelInfo {
  std::size_t node_count = 0;
  std::uint64_t parameter_count = 0;
  std::uint64_t weight_bytes = 0;
  std::map<std::string, std::size_t> op_histogram;  // "Conv", or "com.microsoft.Gelu".
};

// A view into the model's file: pages are read as they are touched. `bytes` may be unaligned.
struct Weight {
  DataType type = DataType::undefined;
  Shape shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Keeps `bytes` valid.
};

// Sizes for the inputs' open dimensions.
struct InputSizes {
  std::map<std::string, std::int64_t> dimensions;  // By the model's name for a dimension.
  std::map<std::string, Shape> shapes;             // By input. These win.
};

struct MemoryEstimate {
  std::uint64_t bytes = 0;
  std::vector<std::string> unsized_values;  // Left out of `bytes`.

  [[nodiscard]] bool is_complete() const { return unsized_values.empty(); }
};

}  // namespace stagepipe
