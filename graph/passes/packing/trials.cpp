#include "graph/passes/packing/trials.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/printable.h"
#include "model/graph_edits.h"
#include "model/tensor_proto.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

Value shape_result(const onnx::NodeProto& node, const Shape& shape) {
  const auto bound = [&](const char* name, std::int64_t absent) {
    const std::int64_t axis = integer_attribute(node, name, absent);
    return std::clamp<std::int64_t>(axis < 0 ? axis + std::ssize(shape) : axis, 0,
                                    std::ssize(shape));
  };
  const std::int64_t start = bound("start", 0);
  const std::int64_t count = std::max<std::int64_t>(bound("end", std::ssize(shape)) - start, 0);
  return from_integers(DataType::int64, {count}, std::span(shape).subspan(start, count));
}

}  // namespace

Trials::Trials(const Graph& graph, const Decoder& decoder, std::int64_t context)
    : graph_(graph), decoder_(decoder), sources_(graph) {
  for (const ValueId id : graph.inputs()) {
    const std::string& name = graph[id].name;
    if (name == decoder.config.positions || name == position_list)
      sources_[id] = Source::positions;
    else if (name != decoder.config.mask && name != source_mask && name != decoder.logit_count)
      sources_[id] = Source::content;
  }
  follow_sources();

  const std::int64_t end = std::max<std::int64_t>(context, 8);
  for (const auto& [tokens, past] :
       {std::pair<std::int64_t, std::int64_t>{3, 0}, {7, 0}, {1, 5}, {1, end - 1}, {3, end - 3}}) {
    Step step{tokens, past,
              size_values(graph, decoder_shapes(graph, decoder, tokens, past),
                          {{decoder.logit_count, 0}})};
    if (step.sizes.shapes_refused.empty())
      steps_.push_back(std::move(step));
    else if (!step.is_optional())
      decline("it does not take {} tokens after {}: {}", tokens, past, step.sizes.shapes_refused);
  }
  find_positions();
}

void Trials::follow_sources() {
  for (const Graph::Node& node : graph_.nodes()) {
    Source source = Source::shapes;
    for (const ValueId id : node.reads) source = std::max(source, sources_[id]);
    if (is_standard(*node.proto, "Shape")) continue;
    for (const ValueId id : node.outputs) sources_[id] = std::max(sources_[id], source);
  }
}

// An export may count positions along its mask, or from its past's length.
void Trials::find_positions() {
  std::set<std::string> candidates;
  for (const Graph::Node& node : graph_.nodes()) {
    for (const ValueId id : node.outputs) {
      const auto has_one_a_token = [&](const Step& step) {
        return step.is_optional() ||
               step.sizes.types[id].fixed_shape().and_then(element_count) == step.tokens;
      };
      if (sources_[id] == Source::shapes && is_integer(type(graph_[id].name)) &&
          std::ranges::all_of(steps_, has_one_a_token))
        candidates.insert(graph_[id].name);
    }
  }
  evaluate(candidates);
  for (const std::string& name : candidates) {
    if (const std::optional<std::int64_t> offset = position_offset(name)) {
      counted_positions_[name] = *offset;
      sources_[graph_.id_of(name)] = Source::positions;
    }
  }
  follow_sources();
}

std::optional<std::int64_t> Trials::counts_positions(const std::string& name) const {
  const auto found = counted_positions_.find(name);
  return found == counted_positions_.end() ? std::nullopt : std::optional(found->second);
}

bool Trials::has_content(const std::string& name) const {
  return !name.empty() && sources_[graph_.id_of(name)] == Source::content;
}

bool Trials::is_by_token(const std::string& name) const {
  return !name.empty() && sources_[graph_.id_of(name)] != Source::shapes;
}

bool Trials::is_fixed(const std::string& name) const {
  return name.empty() || graph_[graph_.id_of(name)].is_fixed();
}

const onnx::NodeProto* Trials::producer(const std::string& name) const {
  if (name.empty()) return nullptr;
  const Graph::ValueFacts& value = graph_[graph_.id_of(name)];
  if (value.origin == Graph::Origin::computed) return graph_.nodes()[value.producer].proto;
  return value.origin == Graph::Origin::constant ? graph_.constant_nodes()[value.producer].proto
                                                 : nullptr;
}

std::string Trials::original(std::string name) const {
  for (const onnx::NodeProto* node = producer(name);
       node != nullptr && is_standard(*node, "Identity"); node = producer(name))
    name = node->input(0);
  return name;
}

bool keeps_numbers(const Trials& trials, const onnx::NodeProto& node) {
  const auto is_float = [&](const std::string& name) {
    return trials.type(name) == DataType::fp32 || trials.type(name) == DataType::fp16;
  };
  return is_standard(node, "Identity") ||
         (is_standard(node, "Cast") && is_float(node.input(0)) && is_float(node.output(0)));
}

std::string Trials::uncast(std::string name) const {
  for (const onnx::NodeProto* node = producer(name); node != nullptr && keeps_numbers(*this, *node);
       node = producer(name))
    name = node->input(0);
  return name;
}

DataType Trials::type(const std::string& name) const {
  return steps_.front().sizes.types[graph_.id_of(name)].element;
}

Shape Trials::shape(const std::string& name, const Step& step) const {
  std::optional<Shape> shape = step.sizes.types[graph_.id_of(name)].fixed_shape();
  if (shape) return *std::move(shape);
  // ONNX Runtime does not size an attention's longer cache.
  for (const Decoder::Cache& cache : decoder_.caches) {
    if (uncast(cache.names.output) == uncast(name))
      return {1, cache.heads, step.length(), cache.size};
  }
  decline("the shape of {} does not follow from the number of tokens", quote(name));
}

// Shapes are known already, so nothing before a Shape node is needed.
onnx::GraphProto Trials::graph_behind(const std::set<std::string>& names, const Step& step) const {
  onnx::GraphProto part;
  part.set_name("trial");
  NamedValues inputs = decoder_inputs(Signature::of(graph_, step.sizes), decoder_,
                                      std::vector<std::int64_t>(step.tokens), step.past);
  std::set<std::string> seen;
  std::set<const onnx::NodeProto*> needed;
  for (std::vector pending(names.begin(), names.end()); !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(name).second) continue;
    const Graph::ValueFacts& value = graph_[graph_.id_of(name)];
    const onnx::NodeProto* node = producer(name);
    if (value.dense != nullptr) {
      *part.add_initializer() = *value.dense;
    } else if (value.sparse != nullptr) {
      *part.add_sparse_initializer() = *value.sparse;
    } else if (node == nullptr) {
      Value& input = std::ranges::find(inputs, name, &NamedValue::name)->value;
      if (name == decoder_.logit_count) input = make_value(input.type, input.shape);
      *part.add_initializer() = to_tensor(name, input);
    } else if (is_standard(*node, "Shape")) {
      *part.add_initializer() = to_tensor(name, shape_result(*node, shape(node->input(0), step)));
    } else if (needed.insert(node).second) {
      for (const std::string_view read : names_read(*node)) pending.emplace_back(read);
    }
  }
  for (const onnx::NodeProto& node : graph_.model().proto.graph().node()) {
    if (needed.contains(&node)) *part.add_node() = node;
  }
  for (const std::string& name : names) {
    *part.add_node() = make_node("Identity", {name}, name + "/evaluated");
    part.add_output()->set_name(name + "/evaluated");
  }
  return part;
}

void Trials::evaluate(const std::set<std::string>& names) {
  for (const std::string& name : names) {
    if (has_content(name)) decline("{} depends on the tokens themselves", quote(name));
    if (!is_number(type(name))) decline("{} is not a tensor of numbers", quote(name));
  }
  if (names.empty()) return;
  for (auto step = steps_.begin(); step != steps_.end();) {
    try {
      NamedValues values = stagepipe::evaluate(graph_.model(), graph_behind(names, *step));
      for (auto [name, named] : std::views::zip(names, values))
        step->values[name] = std::move(named.value);
      ++step;
    } catch (const std::runtime_error& error) {
      if (!step->is_optional())
        decline("it fails at {} tokens after {}: {}", step->tokens, step->past, error.what());
      step = steps_.erase(step);
    }
  }
}

bool Trials::is_constant(const std::string& name) const {
  const Value& first = steps_.front().values.at(name);
  return std::ranges::all_of(steps_, [&](const Step& step) {
    const Value& value = step.values.at(name);
    return value.shape == first.shape && value.bytes.text() == first.bytes.text();
  });
}

const Value& Trials::constant(const std::string& name) const {
  if (!is_constant(name)) decline("{} depends on the sequence's length", quote(name));
  return steps_.front().values.at(name);
}

bool Trials::is_length(const std::string& name, std::int64_t offset) const {
  return std::ranges::all_of(steps_, [&](const Step& step) {
    return to_doubles(step.values.at(name)) ==
           std::vector{static_cast<double>(step.length() + offset)};
  });
}

std::optional<std::int64_t> Trials::position_offset(const std::string& name) const {
  const std::vector<double> first = to_doubles(steps_.front().values.at(name));
  if (first.empty() || !(std::abs(first.front()) < 1e6)) return std::nullopt;
  const auto offset = static_cast<std::int64_t>(first.front());
  const bool holds = std::ranges::all_of(steps_, [&](const Step& step) {
    return std::ranges::equal(to_doubles(step.values.at(name)),
                              std::views::iota(step.past + offset, step.length() + offset));
  });
  return holds ? std::optional(offset) : std::nullopt;
}

}  // namespace stagepipe
