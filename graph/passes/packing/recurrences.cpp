// How the PackedWriter replaces the nodes that keep a state of a fixed size.
#include <algorithm>
#include <cmath>

#include "backend/kernel_nodes.h"
#include "base/printable.h"
#include "graph/kinds/packed.h"
#include "graph/passes/packing/packed_writer.h"

namespace stagepipe {
namespace {

std::string text_attribute(const onnx::NodeProto& node, const char* name, const char* absent) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->s() : absent;
}

// Any but the `free` ones must have the value that changes nothing.
void check_attributes(const onnx::NodeProto& node, std::initializer_list<std::string_view> free) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const std::string& name = attribute.name();
    const bool is_usual =
        ((name == "ndim" || name == "dilation") && attribute.i() == 1) ||
        ((name == "state_window" || name == "channels_last") && attribute.i() == 0);
    if (!is_usual && !std::ranges::contains(free, name))
      decline("{} has the attribute {}", describe_node(node), quote(name));
  }
}

void check_input(const Trials& trials, const onnx::NodeProto& node, int index, const Shape& shape,
                 bool is_by_token) {
  const std::string name = input_of(node, index);
  if (name.empty() || trials.shape(name) != shape ||
      !(is_by_token ? trials.is_by_token(name) : trials.is_fixed(name)))
    decline("input {} of {} is not of a known form", index, describe_node(node));
}

}  // namespace

std::optional<int> state_input(const onnx::NodeProto& node) {
  return is_contrib(node, "CausalConvWithState") || is_contrib(node, "LinearAttention")
             ? std::optional(3)
             : std::nullopt;
}

std::string PackedWriter::add_convolution(const onnx::NodeProto& node, const Shape& state) {
  check_attributes(node, {"activation"});
  const std::int64_t channels = state[1];
  const std::int64_t taps = state.back() + 1;
  check_input(trials_, node, 0, {1, channels, trials_.steps().front().tokens}, true);
  check_input(trials_, node, 1, {channels, 1, taps}, false);
  const std::string& bias = node.input(2);
  if (!bias.empty()) check_input(trials_, node, 2, {channels}, false);
  const std::string activation = text_attribute(node, "activation", "none");
  if (state.size() != 3 || node.input_size() > 4 ||
      (activation != "none" && activation != "silu" && activation != "swish"))
    decline("{} is not of a known form", describe_node(node));

  const DataType type = trials_.type(node.input(0));
  const std::string result =
      writer_.add(convolution_type, {as_floats(transposed(read(node.input(0)), {0, 2, 1}), type),
                                     PackedInput::cumulative_lengths, PackedInput::state_slots,
                                     as_floats(transposed(node.input(1), {1, 2, 0}), type),
                                     bias.empty() ? bias : as_floats(bias, type)});
  set_attribute(writer_.last(), "N", channels);
  set_attribute(writer_.last(), "taps", taps);
  return result;
}

std::string PackedWriter::add_delta_rule(const onnx::NodeProto& node, const Shape& state) {
  check_attributes(node, {"q_num_heads", "kv_num_heads", "scale", "update_rule", "chunk_size"});
  const std::int64_t heads = integer_attribute(node, "kv_num_heads");
  const std::int64_t query_heads = integer_attribute(node, "q_num_heads");
  const std::int64_t key_heads =
      state.size() == 4 ? trials_.shape(node.input(1)).back() / state[2] : 0;
  if (text_attribute(node, "update_rule", "gated_delta") != "gated_delta" || key_heads < 1 ||
      query_heads < 1 || heads != state[1] || heads % query_heads != 0 || heads % key_heads != 0)
    decline("{} is not of a known form", describe_node(node));

  std::vector<std::string> inputs;
  for (const auto& [index, width] : {std::pair(0, query_heads * state[2]),
                                     {1, key_heads * state[2]},
                                     {2, heads * state[3]},
                                     {4, heads},
                                     {5, heads}}) {
    check_input(trials_, node, index, {1, trials_.steps().front().tokens, width}, true);
    inputs.push_back(as_floats(read(node.input(index)), trials_.type(node.input(index))));
  }
  inputs.insert(inputs.begin() + RecurrenceInput::cumulative_lengths,
                {PackedInput::cumulative_lengths, PackedInput::state_slots});
  const std::string result = writer_.add(delta_rule_type, inputs);
  onnx::NodeProto& own = writer_.last();
  set_attribute(own, "N", heads * state[3]);
  set_attribute(own, "heads", heads);
  set_attribute(own, "query_heads", query_heads);
  set_attribute(own, "key_heads", key_heads);
  set_attribute(own, "key_size", state[2]);
  const float scale = float_attribute(node, "scale");
  set_float_attribute(own, "scale",
                      scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(state[2])));
  return result;
}

void PackedWriter::add_recurrence(const onnx::NodeProto& node, bool is_last) {
  const std::vector<Decoder::Recurrent>& all = trials_.decoder().recurrent;
  const auto kept = std::ranges::find_if(all, [&](const Decoder::Recurrent& each) {
    return each.names.input == trials_.uncast(input_of(node, state_input(node).value_or(0))) &&
           trials_.uncast(each.names.output) == output_of(node, 1);
  });
  if (kept == all.end()) decline("{} does not keep a state as it is", describe_node(node));
  const bool convolves = is_contrib(node, "CausalConvWithState");
  std::string result =
      convolves ? add_convolution(node, kept->shape) : add_delta_rule(node, kept->shape);
  writer_.last().set_domain(kernel_domain);
  writer_.last().set_name(node.name());
  set_attribute(writer_.last(), "state_floats",
                static_cast<std::int64_t>(element_count(kept->shape).value_or(0)));
  if (text_attribute(node, "activation", "none") != "none")
    result = writer_.add("Mul", {result, writer_.add("Sigmoid", {result})});
  result = finish_mixing(result, node.output(0), is_last);
  stand_ins_[node.output(0)] = convolves ? transposed(result, {0, 2, 1}) : result;
}

}  // namespace stagepipe
