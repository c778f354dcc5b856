#include "graph/passes/split_weights.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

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

// A 2-D weight, as a node sees it.
struct Matrix {
  onnx::TensorProto weight;
  bool transposed = false;
};

class Splitter {
 public:
  Splitter(Model& model, std::uint64_t min_bytes)
      : graph_(*model.proto.mutable_graph()), has_where_(standard_opset(model.proto) >= 9) {
    for (const onnx::TensorProto& weight : graph_.initializer()) {
      if (model.overridable.contains(weight.name())) continue;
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
      if (split_product(node) || split_lookup(node)) {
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

  // Blocks of rows are byte ranges of the file. Blocks of columns have to be gathered from it.
  std::vector<Block> blocks_of(const onnx::TensorProto& weight, int axis) {
    constexpr std::int64_t panel = 64;  // Kernels pack whole panels of columns.
    const std::int64_t size = weight.dims(axis);
    const auto count =
        static_cast<std::int64_t>(std::min(max_blocks, weight_bytes(weight) / min_block_bytes));
    const std::int64_t step = (size + count * panel - 1) / (count * panel) * panel;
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
      products.push_back(writer.add(node.op_type(), inputs));
      *writer.last().mutable_attribute() = node.attribute();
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

    NodeWriter writer(graph_, nodes_, node.name() + "/rows ");
    const std::string zero = writer.constant(0);
    const std::string rows = writer.constant(matrix->weight.dims(0));
    const std::string given = writer.cast(node.input(1), DataType::int64);
    const std::string is_negative = writer.add("Less", {given, zero});
    const std::string wrapped =
        writer.add("Where", {is_negative, writer.add("Add", {given, rows}), given});
    // An index that is out of range at either end goes past the last block's end, and fails there.
    const std::string index =
        writer.add("Where", {writer.add("Less", {wrapped, zero}), rows, wrapped});
    const std::string as_column = writer.cast(writer.constant({0, 1}, {2, 1}), DataType::boolean);

    std::string result;
    for (const Block& block : blocks_of(matrix->weight, 0)) {
      std::string local = writer.add("Sub", {index, writer.constant(block.begin)});
      const std::string is_earlier = writer.add("Less", {local, zero});
      local = writer.add("Where", {is_earlier, zero, local});
      if (block.end < matrix->weight.dims(0)) {
        local = writer.add("Where",
                           {writer.add("Less", {index, writer.constant(block.end)}), local, zero});
      }
      const std::string found = writer.add("Gather", {block.weight, local});
      result =
          result.empty()
              ? found
              : writer.add(
                    "Where",
                    {writer.add("Gather", {as_column, writer.cast(is_earlier, DataType::int64)}),
                     result, found});
    }
    return true;
  }

  onnx::GraphProto& graph_;
  bool has_where_;
  NodeList nodes_;
  std::unordered_map<std::string, Matrix> matrices_;
  std::unordered_map<std::string, Shape> shapes_;
  std::unordered_set<std::string> made_;
};

}  // namespace

bool split_weights(Model& model, std::uint64_t min_bytes) {
  if (!Splitter(model, min_bytes).run()) return false;
  sort_nodes(*model.proto.mutable_graph());  // Drops the aliases that nothing reads now.
  return true;
}

}  // namespace stagepipe
