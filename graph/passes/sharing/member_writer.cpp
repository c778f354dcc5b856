#include "graph/passes/sharing/member_writer.h"

#include <numeric>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "model/external_data.h"

namespace stagepipe {
namespace {

// In the matrix of a MatMul or a Gemm.
std::size_t column_axis(const onnx::NodeProto& product) {
  return integer_attribute(product, "transB") != 0 ? 0 : 1;
}

}  // namespace

bool is_matrix_product(const Graph& graph, const onnx::NodeProto& node) {
  return is_product(node) ||
         ((is_standard(node, "MatMul") || is_standard(node, "Gemm")) &&
          graph[graph.id_of(node.input(1))].is_fixed() && integer_attribute(node, "transA") == 0);
}

Shape MemberWriter::shape_of(const std::string& name) const {
  const std::optional<Shape> shape = sizes_.types[graph_.id_of(name)].fixed_shape();
  if (!shape) throw Unshareable();
  return *shape;
}

// Two zero points of 4 bits share a byte.
std::int64_t MemberWriter::row_unit(const onnx::NodeProto& product) {
  if (!is_product(product)) return 1;
  const kernels::MatrixForm form = matrix_form(product);
  return static_cast<std::int64_t>(
      form.block * (form.zeros == kernels::MatrixForm::Zeros::integers ? 8 / form.bits : 1));
}

onnx::NodeProto& MemberWriter::rewrite(Position position) {
  return *nodes[position].Add() = *graph_.nodes()[position].proto;
}

NodeWriter MemberWriter::writer_at(Position position) {
  return {constants, nodes[position], graph_.nodes()[position].proto->name() + "/share "};
}

std::string MemberWriter::list(Position position, const Shape& numbers) {
  return writer_at(position).list(numbers);
}

const onnx::TensorProto& MemberWriter::weight(const std::string& name) const {
  const onnx::TensorProto* dense = graph_[graph_.id_of(name)].dense;
  if (dense == nullptr || dense->dims().empty()) throw Unshareable();
  return *dense;
}

std::string MemberWriter::add_part(const std::string& name, std::int64_t rows, std::int64_t units,
                                   IndexRange range, Shape dims) {
  std::optional<onnx::TensorProto> part = part_of_tensor(
      weight(name), {rows, units, range.begin, range.end, std::move(dims)}, graph_.model().folder);
  if (!part) throw Unshareable();
  part->set_name(fmt::format("{}[{}{}:{}]", name, rows > 1 ? ":, " : "", range.begin, range.end));
  return (*constants.add_initializer() = *std::move(part)).name();
}

// Of a weight that holds `count` things one after another, whatever its shape.
std::string MemberWriter::take_outer(const std::string& name, std::int64_t count,
                                     IndexRange range) {
  if (name.empty()) return name;
  Shape dims(weight(name).dims().begin(), weight(name).dims().end());
  if (dims.front() % count != 0) throw Unshareable();
  dims.front() = dims.front() / count * range.size();
  return add_part(name, 1, count, range, dims);
}

std::string MemberWriter::take(const std::string& constant, std::size_t axis, IndexRange range) {
  Shape dims = shape_of(constant);
  const Graph::ValueFacts& value = graph_[graph_.id_of(constant)];
  if (value.origin == Graph::Origin::constant) {
    // Exporters write a tied weight as one of these.
    onnx::NodeProto node = *graph_.constant_nodes()[value.producer].proto;
    const onnx::AttributeProto* order = find_attribute(node, "perm");
    if (is_standard(node, "Transpose"))
      axis = order != nullptr ? order->ints(static_cast<int>(axis)) : dims.size() - 1 - axis;
    else if (!is_standard(node, "Identity") && !is_standard(node, "Cast"))
      throw Unshareable();
    node.set_input(0, take(node.input(0), axis, range));
    node.set_name(fmt::format("{} of {}", node.name(), node.input(0)));
    node.set_output(0, node.name());
    return (*constants.add_node() = std::move(node)).name();
  }
  const std::int64_t units = std::exchange(dims[axis], range.size());
  const std::int64_t rows =
      std::reduce(dims.begin(), dims.begin() + static_cast<std::ptrdiff_t>(axis), std::int64_t{1},
                  std::multiplies());
  if (rows > 1 && rows != dims.front()) throw Unshareable();
  return add_part(constant, rows, units, range, dims);
}

void MemberWriter::narrow_columns(onnx::NodeProto& product, IndexRange columns) {
  if (is_product(product)) {
    for (int index = 1; index < product.input_size(); ++index)
      product.set_input(index,
                        take_outer(product.input(index), integer_attribute(product, "N"), columns));
    return set_attribute(product, "N", columns.size());
  }
  if (shape_of(product.input(1)).size() != 2) throw Unshareable();
  product.set_input(1, take(product.input(1), column_axis(product), columns));
  const std::string bias = input_of(product, 2);
  if (const Shape shape = bias.empty() ? Shape() : shape_of(bias);
      !shape.empty() && shape.back() > 1)
    product.set_input(2, take(bias, shape.size() - 1, columns));
}

// One member alone adds the bias.
void MemberWriter::narrow_rows(onnx::NodeProto& product, IndexRange rows) {
  if (!is_product(product)) {
    if (shape_of(product.input(1)).size() != 2) throw Unshareable();
    product.set_input(1, take(product.input(1), 1 - column_axis(product), rows));
    if (member_ > 0 && product.input_size() > 2) product.mutable_input()->RemoveLast();
    return;
  }
  const kernels::MatrixForm form = matrix_form(product);
  if (form.is_gated) throw Unshareable();
  const auto columns = static_cast<std::int64_t>(form.columns);
  for (const int part : {MatrixInput::weights, MatrixInput::scales, MatrixInput::zeros}) {
    const int index = MatrixInput::index(0, part);
    if (product.input(index).empty()) continue;
    const std::int64_t unit =
        part == MatrixInput::zeros ? row_unit(product) : static_cast<std::int64_t>(form.block);
    const std::int64_t units = (static_cast<std::int64_t>(form.depth) + unit - 1) / unit;
    const IndexRange kept{rows.begin / unit, (rows.end + unit - 1) / unit};
    const auto elements =
        static_cast<std::int64_t>(element_count(shape_of(product.input(index))).value_or(0));
    product.set_input(index, add_part(product.input(index), columns, units, kept,
                                      {columns, elements / columns / units * kept.size()}));
  }
  set_attribute(product, "K", rows.size());
  if (member_ > 0) product.set_input(MatrixInput::index(0, MatrixInput::bias), "");
}

// It ends the nodes for `position`, and gives that node's result.
void MemberWriter::meet(Position position, NodeWriter& writer, std::string value,
                        std::int64_t joined_columns) {
  const std::string& result = graph_.nodes()[position].proto->output(0);
  const DataType type = sizes_.types[graph_.id_of(result)].element;
  if (type != DataType::fp32 && type != DataType::fp16) throw Unshareable();
  if (type != DataType::fp32) value = writer.cast(value, DataType::fp32);
  value = writer.add(meeting_type, {value});
  writer.last().set_domain(kernel_domain);
  set_attribute(writer.last(), "number", static_cast<std::int64_t>(position));
  set_attribute(writer.last(), "members", members_);
  set_attribute(writer.last(), "N", joined_columns);
  if (type != DataType::fp32) writer.cast(value, type);
  writer.last().set_output(0, result);
}

// The node routes among its own experts, and makes their weights sum to 1. So it gets only the
// logits of those that the whole would choose, and its result counts by their share of the weights.
void MemberWriter::keep_foreign_experts(Position position) {
  const onnx::NodeProto& whole = *graph_.nodes()[position].proto;
  const std::string& logits = whole.input(1);
  const std::int64_t count = shape_of(logits).back();
  const std::int64_t chosen = integer_attribute(whole, "k", 1);
  if (integer_attribute(whole, "normalize_routing_weights") != 1 ||
      integer_attribute(whole, "use_sparse_mixer") != 0 ||
      standard_opset(graph_.model().proto) < 13)
    throw Unshareable();
  const IndexRange own = even_part(count, 1, member_, members_);
  NodeWriter writer = writer_at(position);
  const DataType type = sizes_.types[graph_.id_of(logits)].element;
  const std::string best = writer.add("TopK", {logits, writer.list({chosen})});
  writer.last().add_output(best + "/places");
  // The chosen experts' numbers, and `others` for the rest, in this member's columns.
  const auto spread = [&](const std::string& numbers, std::int64_t others) {
    const std::string all =
        writer.add("Expand", {writer.constant(from_integers(type, {}, std::array{others})),
                              writer.add("Shape", {logits})});
    const std::string scattered = writer.add("ScatterElements", {all, best + "/places", numbers});
    set_attribute(writer.last(), "axis", 1);
    return writer.add(
        "Slice", {scattered, writer.list({own.begin}), writer.list({own.end}), writer.list({1})});
  };
  const std::string share =
      writer.add("ReduceSum", {spread(writer.add("Softmax", {best}), 0), writer.list({1})});
  std::vector<std::string> inputs{whole.input(0), spread(best, -60000)};
  for (const std::string& name : whole.input() | std::views::drop(2))
    inputs.push_back(take_outer(name, count, own));
  const std::string part = writer.add_like(whole, inputs);
  writer.last().set_name(whole.name());
  set_attribute(writer.last(), "k", std::min(chosen, own.size()));
  meet(position, writer, writer.add("Mul", {part, share}), 0);
}

void MemberWriter::keep_experts(Position position) {
  const std::int64_t count = integer_attribute(*graph_.nodes()[position].proto, "experts");
  const IndexRange own = even_part(count, 1, member_, members_);
  onnx::NodeProto& node = rewrite(position);
  for (int index = experts_first_matrix; index < node.input_size(); ++index)
    node.set_input(index, take_outer(node.input(index), count, own));
  set_attribute(node, "first", own.begin);
  set_attribute(node, "experts", own.size());
  node.set_output(0, node.output(0) + "/part");
  NodeWriter writer = writer_at(position);
  meet(position, writer, node.output(0), 0);
}

void MemberWriter::keep_columns(Position position, const std::vector<IndexRange>& columns,
                                bool joins) {
  const onnx::NodeProto& node = *graph_.nodes()[position].proto;
  if (columns.size() == 1 && !joins) return narrow_columns(rewrite(position), columns.front());
  NodeWriter writer = writer_at(position);
  std::vector<std::string> parts;
  for (const IndexRange& range : columns) {
    parts.push_back(writer.add_like(node, {node.input().begin(), node.input().end()}));
    narrow_columns(writer.last(), range);
  }
  if (joins) return meet(position, writer, parts.front(), shape_of(node.output(0)).back());
  writer.add("Concat", parts);
  set_attribute(writer.last(), "axis", -1);
  writer.last().set_output(0, node.output(0));
}

void MemberWriter::keep_rows(Position position, IndexRange rows, bool pads) {
  const onnx::NodeProto& node = *graph_.nodes()[position].proto;
  NodeWriter writer = writer_at(position);
  std::vector<std::string> inputs(node.input().begin(), node.input().end());
  if (pads) {
    const Shape shape = shape_of(node.input(0));
    const std::int64_t unit = row_unit(node);
    const IndexRange padded{rows.begin / unit * unit,
                            std::min((rows.end + unit - 1) / unit * unit, shape.back())};
    Shape amounts(2 * shape.size());
    amounts[shape.size() - 1] = rows.begin - padded.begin;
    amounts.back() = padded.end - rows.end;
    inputs[0] = writer.add("Pad", {inputs[0], writer.list(amounts)});
    rows = padded;
  }
  const std::string part = writer.add_like(node, inputs);
  narrow_rows(writer.last(), rows);
  meet(position, writer, part, 0);
}

void MemberWriter::keep_table_rows(Position position) {
  const onnx::NodeProto& node = *graph_.nodes()[position].proto;
  const Shape table = shape_of(node.input(0));
  const Shape found = shape_of(node.output(0));
  if (table.size() != 2 || found.size() != 3 || integer_attribute(node, "axis") != 0 ||
      integer_attribute(node, "gather_axis") != 0 ||
      integer_attribute(node, "quantize_axis", 1) % 2 == 0)
    throw Unshareable();
  const IndexRange rows = even_part(table.front(), 1, member_, members_);
  NodeWriter writer = writer_at(position);
  std::vector<std::string> inputs(node.input().begin(), node.input().end());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (index != 1) inputs[index] = take_outer(inputs[index], table.front(), rows);
  }
  const std::string zero = writer.constant(0);
  const std::string local = writer.add("Sub", {inputs[1], writer.constant(rows.begin)});
  const std::string later = writer.add("Where", {writer.add("Less", {local, zero}), zero, local});
  inputs[1] =
      writer.add("Where", {writer.add("Less", {local, writer.constant(rows.size())}), later, zero});
  const std::string is_here =
      writer.add("Reshape", {writer.add("Equal", {inputs[1], local}), writer.list({1, -1, 1})});
  const std::string nothing =
      writer.constant(make_value(sizes_.types[graph_.id_of(node.output(0))].element, {}));
  meet(position, writer, writer.add("Where", {is_here, writer.add_like(node, inputs), nothing}), 0);
}

}  // namespace stagepipe
