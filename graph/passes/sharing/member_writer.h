#pragma once

#include <map>
#include <string>

#include "graph/passes/sharing/share.h"
#include "graph/sizes.h"
#include "model/node_writer.h"

namespace stagepipe {

// Whether it multiplies its first input by a constant matrix.
[[nodiscard]] bool is_matrix_product(const Graph& graph, const onnx::NodeProto& node);

// Writes one member's form of some of a graph's nodes, with its parts of their weights. All members
// get as many nodes, with the same names. Each call may throw Unshareable.
class MemberWriter {
 public:
  MemberWriter(const Graph& graph, const Sizes& sizes, std::int64_t member, std::int64_t members)
      : graph_(graph), sizes_(sizes), member_(member), members_(members) {}

  [[nodiscard]] std::int64_t member() const { return member_; }
  [[nodiscard]] std::int64_t members() const { return members_; }
  [[nodiscard]] Shape shape_of(const std::string& name) const;
  // A product's rows are shared out in these, which its quantisation blocks decide.
  [[nodiscard]] static std::int64_t row_unit(const onnx::NodeProto& product);

  // A copy of the node, to be changed.
  [[nodiscard]] onnx::NodeProto& rewrite(Position position);
  // These give a constant's name.
  [[nodiscard]] std::string take(const std::string& constant, std::size_t axis, IndexRange range);
  [[nodiscard]] std::string list(Position position, const Shape& numbers);

  // The product gives only these columns; with `joins`, the members then put theirs together.
  void keep_columns(Position position, const std::vector<IndexRange>& columns, bool joins = false);
  // It takes only these columns of its input, and the members sum their results. With `pads`, its
  // rows grow to whole units, which zeros then meet.
  void keep_rows(Position position, IndexRange rows, bool pads);
  // The lookup has some of its table's rows, and gives zeros for the others, for the members to
  // sum.
  void keep_table_rows(Position position);
  // It has some of the experts, and the members sum their results.
  void keep_experts(Position position);
  void keep_foreign_experts(Position position);  // The same, for ONNX Runtime's MoE and QMoE.

  std::map<Position, NodeList> nodes;  // In place of those.
  onnx::GraphProto constants;          // Weights, and nodes that read only those.

 private:
  [[nodiscard]] NodeWriter writer_at(Position position);
  [[nodiscard]] const onnx::TensorProto& weight(const std::string& name) const;
  [[nodiscard]] std::string add_part(const std::string& name, std::int64_t rows, std::int64_t units,
                                     IndexRange range, Shape dims);
  [[nodiscard]] std::string take_outer(const std::string& name, std::int64_t count,
                                       IndexRange range);
  void narrow_columns(onnx::NodeProto& product, IndexRange columns);
  void narrow_rows(onnx::NodeProto& product, IndexRange rows);
  void meet(Position position, NodeWriter& writer, std::string value, std::int64_t joined_columns);

  const Graph& graph_;
  const Sizes& sizes_;
  std::int64_t member_;
  std::int64_t members_;
};

}  // namespace stagepipe
