#include "graph/passes/split_weights.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "backend/kernel_nodes.h"
#include "model/external_data.h"
#include "model/node_writer.h"
#include "model/sort.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

constexpr std::uint64_t min_block_bytes = 4_MiB;
constexpr std::uint64_t max_blocks = 32;

struct Block {
  std::string weight;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// What a node reads for some of its rows or columns.
struct Part {
  std::vector<std::string> inputs;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// A 2-D weight, as a node sees it.
struct Matrix {
  onnx::TensorProto weight;
  bool transposed = false;
};

class Splitter {
 public:
  Splitter(Model& model, std::uint64_t min_bytes, bool also_quantised)
      : graph_(*model.proto.mutable_graph()),
        has_where_(standard_opset(model.proto) >= 9),
        min_quantised_bytes_(also_quantised ? std::max(min_bytes, 2 * min_block_bytes)
                                            : std::numeric_limits<std::uint64_t>::max()) {
    for (const onnx::TensorProto& weight : graph_.initializer()) {
      if (model.overridable.contains(weight.name())) continue;
      weights_[weight.name()] = &weight;
      shapes_[weight.name()].assign(weight.dims().begin(), weight.dims().end());
      if (weight.dims_size() == 2 &&
          weight_bytes(weight) >= std::max(min_bytes, 2 * min_block_bytes) &&
          is_number(type_of(weight).element) && external_range(weight)) {
        matrices_[weight.name()] = {.weight = weight};
      }
    }
  }

  bool run() {
    bool changed = false;
    for (onnx::NodeProto& node : *graph_.mutable_node()) {
      follow_alias(node);
      if (split_product(node) || split_lookup(node) || split_quantised_product(node) ||
          split_quantised_lookup(node)) {
        nodes_.rbegin()->set_output(0, node.output(0));
        changed = true;
      } else {
        nodes_.Add(std::move(node));
      }
    }
    graph_.mutable_node()->Swap(&nodes_);
    return changed;
  }

 private:
  [[nodiscard]] const Matrix* matrix_at(const onnx::NodeProto& node, int index) const {
    const auto found =
        index < node.input_size() ? matrices_.find(node.input(index)) : matrices_.end();
    return found == matrices_.end() ? nullptr : &found->second;
  }

  // Exporters write a tied weight as an Identity or a Transpose of the first.
  void follow_alias(const onnx::NodeProto& node) {
    const Matrix* source = matrix_at(node, 0);
    const bool transposes =
        is_standard(node, "Transpose") &&
        (node.attribute().empty() || std::ranges::equal(node.attribute(0).ints(), Shape{1, 0}));
    if (source == nullptr || !(transposes || is_standard(node, "Identity"))) return;
    matrices_[node.output(0)] = {source->weight, source->transposed != transposes};
  }

  static std::int64_t block_size(const onnx::TensorProto& weight, std::int64_t size) {
    constexpr std::int64_t panel = 64;  // Kernels pack whole panels of columns.
    const auto count =
        static_cast<std::int64_t>(std::min(max_blocks, weight_bytes(weight) / min_block_bytes));
    return (size + count * panel - 1) / (count * panel) * panel;
  }

  // Blocks of rows are byte ranges of the file. Blocks of columns have to be gathered from it.
  std::vector<Block> blocks_of(const onnx::TensorProto& weight, int axis) {
    const std::int64_t size = weight.dims(axis);
    const std::int64_t step = block_size(weight, size);
    const ExternalRange whole = external_range(weight).value_or(ExternalRange());
    const std::uint64_t row_bytes = whole.length / weight.dims(0);
    const std::uint64_t unit_bytes = axis == 0 ? row_bytes : row_bytes / size;

    std::vector<Block> blocks;
    for (std::int64_t begin = 0; begin < size; begin += step) {
      const std::int64_t end = std::min(begin + step, size);
      blocks.push_back(
          {fmt::format("{}[{}{}:{}]", weight.name(), axis == 0 ? "" : ":, ", begin, end), begin,
           end});
      if (!made_.insert(blocks.back().weight).second) continue;
      onnx::TensorProto& block = *graph_.add_initializer() = weight;
      block.set_name(blocks.back().weight);
      block.set_dims(axis, end - begin);
      set_external_range(block, {.location = whole.location,
                                 .offset = whole.offset + begin * unit_bytes,
                                 .length = weight_bytes(block),
                                 .stride = axis == 0 ? 0 : row_bytes});
    }
    return blocks;
  }

  bool split_product(const onnx::NodeProto& node) {
    const Matrix* matrix = matrix_at(node, 1);
    if (matrix == nullptr || !(is_standard(node, "MatMul") || is_standard(node, "Gemm")))
      return false;
    const bool has_bias = node.input_size() > 2 && !node.input(2).empty();
    if (has_bias && !shapes_.contains(node.input(2))) return false;
    const Shape bias = has_bias ? shapes_.at(node.input(2)) : Shape();
    const bool flips = matrix->transposed != (integer_attribute(node, "transB") != 0);

    NodeWriter writer(graph_, nodes_, node.name() + "/columns ");
    std::vector<std::string> products;
    for (const Block& block : blocks_of(matrix->weight, flips ? 0 : 1)) {
      std::vector<std::string> inputs(node.input().begin(), node.input().end());
      inputs[1] = matrix->transposed ? writer.add("Transpose", {block.weight}) : block.weight;
      if (!bias.empty() && bias.back() > 1) {
        std::vector<std::int64_t> columns(block.end - block.begin);
        std::ranges::iota(columns, block.begin);
        inputs[2] =
            writer.add("Gather", {inputs[2], writer.constant(columns, {std::ssize(columns)})});
        set_attribute(writer.last(), "axis", std::ssize(bias) - 1);
      }
      products.push_back(writer.add_like(node, inputs));
    }
    writer.add("Concat", products);
    set_attribute(writer.last(), "axis", -1);
    return true;
  }

  // Each block looks up the rows that it has, and overwrites those in the result so far.
  bool split_lookup(const onnx::NodeProto& node) {
    const Matrix* matrix = matrix_at(node, 0);
    if (matrix == nullptr || !is_standard(node, "Gather") || matrix->transposed || !has_where_ ||
        integer_attribute(node, "axis") != 0) {
      return false;
    }
    constexpr std::array where_takes{DataType::fp32, DataType::fp16, DataType::fp64,
                                     DataType::uint8};
    if (!std::ranges::contains(where_takes, type_of(matrix->weight).element)) return false;
    std::vector<Part> parts;
    for (const Block& block : blocks_of(matrix->weight, 0))
      parts.push_back({{block.weight, ""}, block.begin, block.end});
    join_lookups(node, parts);
    return true;
  }

  // The node's inputs for each block of `size` rows or columns. Each of its weights has those one
  // after another, so a block of one is a byte range. Nothing unless the first is large.
  std::vector<Part> quantised_parts(const onnx::NodeProto& node, int first_weight, int other_input,
                                    std::int64_t size) {
    for (int index = 0; index < node.input_size(); ++index) {
      if (index == other_input || node.input(index).empty()) continue;
      const auto weight = weights_.find(node.input(index));
      if (weight == weights_.end() || size <= 0 || weight->second->dims().empty() ||
          weight->second->dims(0) % size != 0 || weight_bytes(*weight->second) % size != 0 ||
          (!external_range(*weight->second) && !weight->second->has_raw_data()))
        return {};
    }
    const onnx::TensorProto& codes = *weights_.at(node.input(first_weight));
    if (weight_bytes(codes) < min_quantised_bytes_) return {};
    std::vector<Part> parts;
    for (std::int64_t begin = 0, step = block_size(codes, size); begin < size; begin += step) {
      Part& part = parts.emplace_back(std::vector(node.input().begin(), node.input().end()), begin,
                                      std::min(begin + step, size));
      for (int index = 0; index < node.input_size(); ++index) {
        if (index != other_input && !node.input(index).empty())
          part.inputs[index] = part_of(*weights_.at(node.input(index)), part, size);
      }
    }
    return parts;
  }

  std::string part_of(const onnx::TensorProto& weight, const Part& part, std::int64_t size) {
    std::string name = fmt::format("{}[{}:{}]", weight.name(), part.begin, part.end);
    if (!made_.insert(name).second) return name;
    onnx::TensorProto& block = *graph_.add_initializer() = weight;
    block.set_name(name);
    block.set_dims(0, weight.dims(0) / size * (part.end - part.begin));
    const std::uint64_t offset = weight_bytes(weight) / size * part.begin;
    if (const std::optional<ExternalRange> whole = external_range(weight))
      set_external_range(block, {whole->location, whole->offset + offset, weight_bytes(block)});
    else
      block.set_raw_data(weight.raw_data().substr(offset, weight_bytes(block)));
    return name;
  }

  bool split_quantised_product(const onnx::NodeProto& node) {
    const bool is_plain = is_contrib(node, "MatMulNBits") && input_of(node, 4).empty();
    if ((!is_plain && !is_product(node)) || input_of(node, 1).empty()) return false;
    NodeWriter writer(graph_, nodes_, node.name() + "/columns ");
    std::vector<std::string> products;
    for (const Part& part : quantised_parts(node, 1, 0, integer_attribute(node, "N"))) {
      products.push_back(writer.add_like(node, part.inputs));
      set_attribute(writer.last(), "N", part.end - part.begin);
    }
    if (products.empty()) return false;
    writer.add("Concat", products);
    set_attribute(writer.last(), "axis", -1);
    return true;
  }

  bool split_quantised_lookup(const onnx::NodeProto& node) {
    const auto table = weights_.find(input_of(node, 0));
    if (!is_contrib(node, "GatherBlockQuantized") || table == weights_.end() ||
        table->second->dims_size() != 2 || integer_attribute(node, "gather_axis") != 0 ||
        integer_attribute(node, "quantize_axis", 1) % 2 == 0 || !has_where_)
      return false;
    const std::vector<Part> parts = quantised_parts(node, 0, 1, table->second->dims(0));
    if (!parts.empty()) join_lookups(node, parts);
    return !parts.empty();
  }

  void join_lookups(const onnx::NodeProto& node, const std::vector<Part>& parts) {
    NodeWriter writer(graph_, nodes_, node.name() + "/rows ");
    const std::string zero = writer.constant(0);
    const std::string rows = writer.constant(parts.back().end);
    const std::string given = writer.cast(node.input(1), DataType::int64);
    const std::string is_negative = writer.add("Less", {given, zero});
    const std::string wrapped =
        writer.add("Where", {is_negative, writer.add("Add", {given, rows}), given});
    // An index that is out of range at either end goes past the last block's end, and fails there.
    const std::string index =
        writer.add("Where", {writer.add("Less", {wrapped, zero}), rows, wrapped});
    const std::string as_column = writer.cast(writer.constant({0, 1}, {2, 1}), DataType::boolean);

    std::string result;
    for (Part block : parts) {
      std::string local = writer.add("Sub", {index, writer.constant(block.begin)});
      const std::string is_earlier = writer.add("Less", {local, zero});
      local = writer.add("Where", {is_earlier, zero, local});
      if (block.end < parts.back().end) {
        local = writer.add("Where",
                           {writer.add("Less", {index, writer.constant(block.end)}), local, zero});
      }
      block.inputs[1] = local;
      const std::string found = writer.add_like(node, block.inputs);
      result =
          result.empty()
              ? found
              : writer.add(
                    "Where",
                    {writer.add("Gather", {as_column, writer.cast(is_earlier, DataType::int64)}),
                     result, found});
    }
  }

  onnx::GraphProto& graph_;
  bool has_where_;
  std::uint64_t min_quantised_bytes_;
  std::unordered_map<std::string, const onnx::TensorProto*> weights_;
  NodeList nodes_;
  std::unordered_map<std::string, Matrix> matrices_;
  std::unordered_map<std::string, Shape> shapes_;
  std::unordered_set<std::string> made_;
};

}  // namespace

bool split_weights(Model& model, std::uint64_t min_bytes, bool also_quantised) {
  if (!Splitter(model, min_bytes, also_quantised).run()) return false;
  sort_nodes(*model.proto.mutable_graph());  // Drops the aliases that nothing reads now.
  return true;
}

}  // namespace stagepipe
