#include "graph/passes/sharing/region.h"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "backend/kernel_nodes.h"
#include "graph/passes/packing/token_axes.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

void require(bool holds) {
  if (!holds) throw Unshareable();
}

// Goes from the last node to the first, each asking for the share of its inputs that it needs.
class Region {
 public:
  Region(const Graph& graph, const PerValue<int>& readers, MemberWriter& writer)
      : graph_(graph), readers_(readers), writer_(writer) {}

  void share(Position last) {
    const onnx::NodeProto& product = *graph_.nodes()[last].proto;
    const Shape shape = writer_.shape_of(product.input(0));
    const std::int64_t unit = MemberWriter::row_unit(product);
    const onnx::NodeProto* attention = attention_before(product.input(0));
    const auto rows_of = [&](std::int64_t member) {
      if (attention == nullptr) return even_part(shape.back(), unit, member, writer_.members());
      const IndexRange heads = heads_of(*attention, member).queries;
      const std::int64_t size = integer_attribute(*attention, "size");
      require(shape.back() == size * integer_attribute(*attention, "heads"));
      return IndexRange{heads.begin * size, heads.end * size};
    };
    const bool pads =
        std::ranges::any_of(std::views::iota(0L, writer_.members()),
                            [&](std::int64_t member) { return rows_of(member).begin % unit != 0; });
    writer_.keep_rows(last, rows_of(writer_.member()), pads);
    position_ = last;
    ask(product.input(0), Share::along(shape, shape.size() - 1, {rows_of(writer_.member())}));
    while (!pending_.empty()) {
      position_ = pending_.extract(std::prev(pending_.end())).value();
      share_node(graph_.nodes()[position_]);
    }
  }

 private:
  struct Wish {
    Share share;
    std::set<Position> readers;
  };

  [[nodiscard]] const onnx::NodeProto* attention_before(const std::string& name) const {
    const Graph::ValueFacts& value = graph_[graph_.id_of(name)];
    if (value.origin != Graph::Origin::computed) return nullptr;
    const onnx::NodeProto& node = *graph_.nodes()[value.producer].proto;
    if (is_paged_attention(node)) return &node;
    return is_matrix_product(graph_, node) ? nullptr : attention_before(node.input(0));
  }

  [[nodiscard]] HeadShare heads_of(const onnx::NodeProto& attention, std::int64_t member) const {
    return share_heads(integer_attribute(attention, "heads"),
                       integer_attribute(attention, "cache_heads"), member, writer_.members());
  }

  [[nodiscard]] bool is_fixed(const std::string& name) const {
    return graph_[graph_.id_of(name)].is_fixed();
  }

  void ask(const std::string& name, const Share& share) {
    if (share.is_all()) return;
    const ValueId id = graph_.id_of(name);
    require(graph_[id].origin == Graph::Origin::computed);
    Wish& wish = wishes_.try_emplace(id, share).first->second;
    require(wish.share == share);
    wish.readers.insert(position_);
    pending_.insert(graph_[id].producer);
  }

  void share_node(const Graph::Node& whole) {
    const onnx::NodeProto& node = *whole.proto;
    for (const ValueId id : whole.outputs) {
      const auto wish = wishes_.find(id);
      require(wish == wishes_.end() || std::cmp_equal(wish->second.readers.size(), readers_[id]));
    }
    if (is_standard(node, "Split")) return share_split(node);
    require(whole.outputs.size() == 1);
    const Share share = wishes_.at(whole.outputs.front()).share;
    const Shape shape = writer_.shape_of(node.output(0));
    const std::size_t axis = share.axis(shape);
    const std::size_t last_axis = shape.size() - 1;

    if (is_matrix_product(graph_, node)) {
      require(axis == last_axis && share.has_own_axis(shape));
      return writer_.keep_columns(position_, share.indices(shape));
    }
    onnx::NodeProto& copy = writer_.rewrite(position_);
    if (is_paged_attention(node)) return share_attention(copy, share);
    if (is_standard(node, "Reshape")) return share_reshape(copy, share, shape);
    if (is_by_element(node) && !is_standard(node, "Expand") &&
        !node.op_type().ends_with("uantizeLinear"))
      return share_elements(copy, share, shape);
    if (node.op_type().ends_with("Normalization") && !node.op_type().starts_with("Skip")) {
      require(axis < axis_of(integer_attribute(node, "axis", -1), shape));
      return ask(node.input(0), share);
    }
    require(share.has_own_axis(shape));
    std::size_t source_axis = axis;
    if (is_standard(node, "Transpose")) {
      const onnx::AttributeProto* order = find_attribute(node, "perm");
      source_axis = order != nullptr ? order->ints(static_cast<int>(axis)) : last_axis - axis;
    } else if (node.op_type() == "RotaryEmbedding") {
      share_rotation(copy, share, shape);
    } else {
      require(works_across(node, axis, shape));
    }
    for (const std::string& input :
         node.input() | std::views::take(is_standard(node, "Concat") ? node.input_size() : 1)) {
      const Shape source = writer_.shape_of(input);
      require(source.size() == shape.size() && source[source_axis] == shape[axis]);
      ask(input, Share::along(source, source_axis, share.indices(shape)));
    }
  }

  [[nodiscard]] static std::size_t axis_of(std::int64_t given, const Shape& shape) {
    return given < 0 ? given + std::ssize(shape) : given;
  }

  [[nodiscard]] Shape numbers_in(const std::string& name) const {
    const onnx::TensorProto* tensor = name.empty() ? nullptr : graph_[graph_.id_of(name)].dense;
    require(tensor != nullptr && Model::keeps_inline(*tensor));
    Shape numbers;
    for (const double number : to_doubles(value_of(*tensor, *std::make_shared<Pool>())))
      numbers.push_back(static_cast<std::int64_t>(number));
    return numbers;
  }

  // Whether it moves elements only along other axes.
  [[nodiscard]] bool works_across(const onnx::NodeProto& node, std::size_t axis,
                                  const Shape& shape) const {
    const auto is_other = [&](std::int64_t given) { return axis_of(given, shape) != axis; };
    if (is_standard(node, "Slice"))
      return std::ranges::all_of(numbers_in(input_of(node, 3)), is_other);
    return (is_standard(node, "Concat") || is_standard(node, "Gather")) &&
           is_other(integer_attribute(node, "axis"));
  }

  void share_elements(onnx::NodeProto& node, const Share& share, const Shape& shape) {
    const std::size_t from_end = shape.size() - share.axis(shape);
    for (std::string& input : *node.mutable_input()) {
      const Shape source = input.empty() ? Shape() : writer_.shape_of(input);
      if (source.size() < from_end || source[source.size() - from_end] == 1) continue;
      if (source == shape && !is_fixed(input)) {
        ask(input, share);
        continue;
      }
      require(share.has_own_axis(shape));
      const std::size_t axis = source.size() - from_end;
      if (is_fixed(input))
        input = take_all(input, axis, share.indices(shape));
      else
        ask(input, Share::along(source, axis, share.indices(shape)));
    }
  }

  [[nodiscard]] std::string take_all(const std::string& constant, std::size_t axis,
                                     const std::vector<IndexRange>& ranges) {
    std::vector<std::string> parts;
    parts.reserve(ranges.size());
    for (const IndexRange& range : ranges) parts.push_back(writer_.take(constant, axis, range));
    if (parts.size() == 1) return parts.front();
    onnx::NodeProto& joined = *writer_.constants.add_node() =
        make_node("Concat", parts, fmt::format("{}", fmt::join(parts, " and ")));
    set_attribute(joined, "axis", static_cast<std::int64_t>(axis));
    return joined.output(0);
  }

  // A packed graph's targets are constants, with -1 for the tokens.
  void share_reshape(onnx::NodeProto& node, const Share& share, const Shape& shape) {
    Shape target = numbers_in(node.input(1));
    const std::size_t axis = share.axis(shape);
    if (target.at(axis) != -1) target[axis] = share.own_shape(shape)[axis];
    node.set_input(1, writer_.list(position_, target));
    ask(node.input(0), share);
  }

  void share_rotation(onnx::NodeProto& node, const Share& share, const Shape& shape) const {
    const std::size_t axis = share.axis(shape);
    const std::int64_t heads = integer_attribute(node, "num_heads");
    require(axis == (shape.size() == 3 ? 2U : 1U) && share.ranges.size() == 1);
    const std::int64_t size =
        heads > 0
            ? share.period / heads
            : 2 * writer_.shape_of(node.input(is_contrib(node, "RotaryEmbedding") ? 2 : 1)).back();
    require(share.ranges.front().begin % size == 0 && share.ranges.front().end % size == 0);
    if (heads > 0) set_attribute(node, "num_heads", share.ranges.front().size() / size);
  }

  // Each of its results is wanted for the same heads, which lie on another axis.
  void share_across_split(const onnx::NodeProto& node, const Share& first) {
    const Shape first_shape = writer_.shape_of(node.output(0));
    const std::size_t axis = first.axis(first_shape);
    for (const std::string& output : node.output()) {
      const auto wish = wishes_.find(graph_.id_of(output));
      require(wish != wishes_.end() &&
              wish->second.share ==
                  Share::along(writer_.shape_of(output), axis, first.indices(first_shape)));
    }
    std::ignore = writer_.rewrite(position_);
    ask(node.input(0),
        Share::along(writer_.shape_of(node.input(0)), axis, first.indices(first_shape)));
  }

  void share_split(const onnx::NodeProto& node) {
    const Shape source = writer_.shape_of(node.input(0));
    const std::size_t axis = axis_of(integer_attribute(node, "axis"), source);
    if (const auto first = wishes_.find(graph_.id_of(node.output(0)));
        first != wishes_.end() &&
        first->second.share.axis(writer_.shape_of(node.output(0))) != axis)
      return share_across_split(node, first->second.share);
    std::vector<IndexRange> indices;
    Shape sizes;
    std::int64_t start = 0;
    for (const std::string& output : node.output()) {
      const Shape shape = writer_.shape_of(output);
      const auto wish = wishes_.find(graph_.id_of(output));
      std::vector<IndexRange> own{{0, shape[axis]}};
      if (wish != wishes_.end()) {
        require(wish->second.share.axis(shape) == axis && wish->second.share.has_own_axis(shape));
        own = wish->second.share.indices(shape);
      }
      sizes.push_back(0);
      for (const IndexRange& range : own) {
        indices.push_back({start + range.begin, start + range.end});
        sizes.back() += range.size();
      }
      start += shape[axis];
    }
    onnx::NodeProto& copy = writer_.rewrite(position_);
    remove_attribute(copy, "num_outputs");
    copy.mutable_input()->DeleteSubrange(1, copy.input_size() - 1);
    if (standard_opset(graph_.model().proto) < 13)
      set_list_attribute(copy, "split", sizes);
    else
      copy.add_input(writer_.list(position_, sizes));
    ask(node.input(0), Share::along(source, axis, indices));
  }

  void share_attention(onnx::NodeProto& node, const Share& share) {
    const auto [queries, cached] = heads_of(node, writer_.member());
    const std::int64_t size = integer_attribute(node, "size");
    const std::int64_t heads = integer_attribute(node, "heads");
    const std::int64_t cache_heads = integer_attribute(node, "cache_heads");
    const auto columns = [&](IndexRange own, std::int64_t skipped) {
      return IndexRange{(skipped + own.begin) * size, (skipped + own.end) * size};
    };
    require(share == Share{heads * size, {columns(queries, 0)}});
    if (node.input(AttentionInput::keys).empty()) {
      ask(node.input(AttentionInput::queries),
          {(heads + 2 * cache_heads) * size,
           {columns(queries, 0), columns(cached, heads), columns(cached, heads + cache_heads)}});
    } else {
      ask(node.input(AttentionInput::queries), share);
      for (const int index : {AttentionInput::keys, AttentionInput::values})
        ask(node.input(index), {cache_heads * size, {columns(cached, 0)}});
    }
    if (const std::string sinks = node.input(AttentionInput::sinks); !sinks.empty())
      node.set_input(AttentionInput::sinks, writer_.take(sinks, 0, queries));
    set_attribute(node, "heads", queries.size());
    set_attribute(node, "cache_heads", cached.size());
  }

  const Graph& graph_;
  const PerValue<int>& readers_;
  MemberWriter& writer_;
  std::map<ValueId, Wish> wishes_;
  std::set<Position> pending_;
  Position position_ = 0;
};

}  // namespace

void share_region(const Graph& graph, const PerValue<int>& readers, Position last,
                  MemberWriter& writer) {
  Region(graph, readers, writer).share(last);
}

}  // namespace stagepipe
