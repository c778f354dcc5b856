#include "graph/passes/packing/packed_writer.h"

#include <algorithm>

#include "backend/kernel_nodes.h"
#include "base/byte_size.h"
#include "base/printable.h"
#include "graph/kinds/packed.h"
#include "graph/passes/packing/rotary_switch.h"
#include "graph/passes/packing/token_axes.h"
#include "model/value_type.h"

namespace stagepipe {

std::optional<int> first_rotary_table(const onnx::NodeProto& node) {
  return is_contrib(node, "RotaryEmbedding") ? std::optional(2) : std::nullopt;
}

bool takes_a_shape(const onnx::NodeProto& node) {
  return is_standard(node, "Reshape") || is_standard(node, "Expand");
}

PackedWriter::PackedWriter(const Trials& trials, onnx::GraphProto& graph, bool cache_is_fp16)
    : trials_(trials), graph_(graph), cache_is_fp16_(cache_is_fp16) {
  graph.clear_input();
  graph.clear_output();
  graph.clear_value_info();
  for (const onnx::NodeProto& node : trials.graph().model().proto.graph().node()) {
    if (std::ranges::all_of(node.output(), [&](auto& name) { return trials.is_fixed(name); }))
      *nodes_.Add() = node;
  }
}

bool PackedWriter::varies(const std::string& name) const {
  if (trials_.is_fixed(name)) return false;
  return trials_.is_by_token(name) ||
         (trials_.steps().front().values.contains(name) && !trials_.is_constant(name));
}

std::string PackedWriter::stand_in(const std::string& name) {
  const DecoderConfig& config = trials_.decoder().config;
  const auto typed = [&](const std::string& value) {
    return trials_.type(name) == DataType::int64 ? value : writer_.cast(value, trials_.type(name));
  };
  if (name == config.tokens) return typed(PackedInput::tokens);
  if (name == config.positions && trials_.shape(name).size() != 2)
    decline("it reads three positions for each token in an unknown way");
  if (name == config.positions) return typed(PackedInput::positions);
  if (name == position_list)
    return typed(writer_.add("Reshape", {PackedInput::positions, writer_.list({-1})}));
  if (trials_.is_by_token(name) && trials_.producer(name) == nullptr)
    decline("cache {} is read outside an attention", quote(name));
  if (const std::optional<std::int64_t> offset = trials_.counts_positions(name)) {
    Shape shape = trials_.shape(name);
    shape[token_axis(trials_, name).axis] = -1;
    const std::string moved =
        writer_.add("Add", {PackedInput::positions, writer_.constant(*offset)});
    return typed(writer_.add("Reshape", {moved, writer_.list(shape)}));
  }
  if (trials_.is_fixed(name) || trials_.is_by_token(name)) return name;
  if (const onnx::NodeProto* node = trials_.producer(name);
      varies(name) && node != nullptr && is_standard(*node, "ConstantOfShape"))
    return filled(name);
  const Value& value = trials_.constant(name);
  if (value.bytes.size() > 1_MiB) decline("{} is a large computed constant", quote(name));
  return writer_.constant(value);
}

// The same number throughout, for each token.
std::string PackedWriter::filled(const std::string& name) {
  const TokenAxis tokens = token_axis(trials_, name);
  Value one_token = trials_.steps().front().values.at(name);
  if (tokens.width != 1) decline("{} has its tokens and its heads on one axis", quote(name));
  one_token.shape[tokens.axis] = 1;
  one_token.bytes =
      one_token.bytes.slice(0, one_token.bytes.size() / trials_.steps().front().tokens);
  Shape spread(one_token.shape.size(), 1);
  spread[tokens.axis] = -1;
  const std::string like = writer_.add("Reshape", {PackedInput::positions, writer_.list(spread)});
  return writer_.add("Expand", {writer_.constant(one_token), writer_.add("Shape", {like})});
}

std::string PackedWriter::read(const std::string& name, bool only_sampled) {
  if (name.empty()) return name;
  if (!stand_ins_.contains(name)) stand_ins_[name] = stand_in(name);
  if (!only_sampled || !varies(name) || sampled_.contains(name)) return stand_ins_[name];
  if (!gathered_.contains(name)) {
    const TokenAxis tokens = token_axis(trials_, name);
    if (tokens.width != 1) decline("{} has its tokens and its heads on one axis", quote(name));
    gathered_[name] = writer_.add("Gather", {stand_ins_[name], PackedInput::sampled_rows});
    set_attribute(writer_.last(), "axis", tokens.axis);
  }
  return gathered_[name];
}

Shape PackedWriter::target_shape(const onnx::NodeProto& node) const {
  Shape shape = trials_.shape(node.output(0));
  shape[token_axis(trials_, node.output(0)).axis] = is_standard(node, "Reshape") ? -1 : 1;
  return shape;
}

// Both of a switch's tables become one, and a token of a long sequence reads its second half.
PackedWriter::Rotary PackedWriter::rotary(const std::string& rows, const std::string& cosines,
                                          const std::string& sines) {
  const std::optional<RotarySwitch> choice = find_rotary_switch(trials_, cosines);
  if (!choice) return {rows, read(cosines), read(sines)};
  const auto [known, is_new] = rotaries_.try_emplace({rows, cosines, sines});
  if (!is_new) return known->second;
  const std::int64_t limit = choice->last_short_length(trials_);
  const std::int64_t short_rows = choice->table(trials_, cosines, false).dims(0);
  if (trials_.producer(sines) != choice->node || rotary_switch_.value_or(limit) != limit ||
      short_rows < limit || choice->table(trials_, sines, false).dims(0) != short_rows)
    decline("{} switches rotary tables in an unknown way", describe_node(*choice->node));
  rotary_switch_ = limit;

  const auto joined = [&](const std::string& name) {
    std::vector<std::string> halves;
    for (const bool is_long : {false, true}) {
      onnx::TensorProto& half = *graph_.add_initializer() = choice->table(trials_, name, is_long);
      half.set_name(halves.emplace_back(
          fmt::format("{}/{} {}", name, is_long ? "long" : "short", rotaries_.size())));
    }
    std::string table = writer_.add("Concat", halves);
    set_attribute(writer_.last(), "axis", 0);
    return table;
  };
  const std::string is_long =
      writer_.add("Greater", {PackedInput::mask_lengths, writer_.constant(limit)});
  const std::string skipped =
      writer_.add("Mul", {writer_.cast(is_long, DataType::int64), writer_.constant(short_rows)});
  return known->second = {writer_.add("Add", {rows, skipped}), joined(cosines), joined(sines)};
}

void PackedWriter::add_node(const onnx::NodeProto& node) {
  const bool is_sampled = std::ranges::any_of(
      node.input(), [&](const std::string& name) { return sampled_.contains(name); });
  onnx::NodeProto copy = node;
  if (slices_all_tokens(trials_, node)) {
    copy = make_node("Identity", {node.input(0)}, node.output(0));
  } else {
    require_token_by_token(trials_, node, [&](const std::string& name) {
      return varies(name) && !(takes_a_shape(node) && name == node.input(1));
    });
  }
  const std::optional<int> tables = first_rotary_table(node);
  for (int index = 0; index < tables.value_or(copy.input_size()); ++index) {
    copy.set_input(index, takes_a_shape(node) && index == 1 ? writer_.list(target_shape(node))
                                                            : read(node.input(index), is_sampled));
  }
  if (tables) {
    if (is_sampled) decline("{} comes after the last attention", describe_node(node));
    const Rotary turned = rotary(copy.input(1), node.input(*tables), node.input(*tables + 1));
    copy.set_input(1, turned.rows);
    copy.set_input(*tables, turned.cosines);
    copy.set_input(*tables + 1, turned.sines);
  }
  for (const std::string& name : node.output()) {
    if (is_sampled && !name.empty()) sampled_.insert(name);
  }
  nodes_.Add(std::move(copy));
}

std::string PackedWriter::as_floats(const std::string& value, DataType type) {
  if (type == DataType::fp32) return value;
  if (!floats_.contains(value)) floats_[value] = writer_.cast(value, DataType::fp32);
  return floats_[value];
}

std::string PackedWriter::by_token(const AttentionSite::Heads& heads, std::int64_t width) {
  if (heads.name.empty()) return "";
  std::string value = read(heads.name);
  if (heads.heads_first) {
    value = writer_.add("Reshape", {transposed(value, {0, 2, 1, 3}), writer_.list({1, -1, width})});
  }
  return as_floats(value, trials_.type(heads.name));
}

std::string PackedWriter::transposed(const std::string& value, const Shape& order) {
  std::string result = writer_.add("Transpose", {value});
  set_list_attribute(writer_.last(), "perm", order);
  return result;
}

// From a kernel's [1, tokens, width] to the type of the decoder's value `name`.
std::string PackedWriter::finish_mixing(std::string result, const std::string& name, bool is_last) {
  if (is_last) {
    result = writer_.add("Gather", {result, PackedInput::sampled_rows});
    set_attribute(writer_.last(), "axis", 1);
    sampled_.insert(name);
  }
  return trials_.type(name) == DataType::fp32 ? result : writer_.cast(result, trials_.type(name));
}

std::string PackedWriter::bias_table(const AttentionSite& site) {
  const auto [table, is_new] = bias_tables_.try_emplace(site.biases);
  if (!is_new) return table->second;
  const Value value =
      make_value(DataType::fp32, {site.heads, std::ssize(site.biases) / site.heads});
  std::ranges::copy(site.biases, value.bytes.as<float>().begin());
  return table->second = writer_.constant(value);
}

void PackedWriter::add_attention(const AttentionSite& site, bool is_last) {
  std::vector<std::string> inputs{
      by_token(site.queries, site.heads * site.size),
      by_token(site.keys, site.cache_heads * site.size),
      by_token(site.values, site.cache_heads * site.size),
      PackedInput::cumulative_lengths,
      PackedInput::past_lengths,
      site.window > 0 ? PackedInput::window_table : PackedInput::block_table};
  inputs.resize(AttentionInput::count);
  if (site.source_keys != nullptr) {
    inputs[AttentionInput::past_lengths] = PackedInput::source_lengths;
    inputs[AttentionInput::block_table] = PackedInput::source_table;
  }
  if (!site.biases.empty()) inputs[AttentionInput::biases] = bias_table(site);
  std::int64_t pairs = 0;
  if (!site.cosines.empty()) {
    const std::optional<RotarySwitch> choice = find_rotary_switch(trials_, site.cosines);
    pairs = choice ? choice->table(trials_, site.cosines, true).dims(1)
                   : trials_.shape(site.cosines).back();
    if (pairs < 1 || 2 * pairs > site.size || varies(site.cosines) || varies(site.sines))
      decline("{} has unusual rotary tables", describe_node(*site.last));
    const Rotary turned = rotary(PackedInput::positions, site.cosines, site.sines);
    inputs[AttentionInput::rotary_rows] = turned.rows;
    inputs[AttentionInput::cosines] = as_floats(turned.cosines, trials_.type(site.cosines));
    inputs[AttentionInput::sines] = as_floats(turned.sines, trials_.type(site.sines));
  }
  if (!site.sinks.empty()) {
    if (trials_.constant(site.sinks).shape != Shape{site.heads})
      decline("{} does not have one sink a head", describe_node(*site.last));
    inputs[AttentionInput::sinks] = as_floats(read(site.sinks), trials_.type(site.sinks));
  } else if (site.has_zero_sinks) {
    inputs[AttentionInput::sinks] = writer_.constant(make_value(DataType::fp32, {site.heads}));
  }

  std::string result = writer_.add(attention_type, inputs);
  onnx::NodeProto& node = writer_.last();
  node.set_domain(kernel_domain);
  node.set_name(site.last->name());
  set_attribute(node, "heads", site.heads);
  set_attribute(node, "cache_heads", site.cache_heads);
  set_attribute(node, "size", site.size);
  set_attribute(node, "cache_is_fp16", cache_is_fp16_ ? 1 : 0);
  set_attribute(node, "window", site.window);
  set_attribute(node, "pairs", pairs);
  set_attribute(node, "interleaved", site.interleaved ? 1 : 0);
  set_float_attribute(node, "scale", site.scale);
  set_float_attribute(node, "softcap", site.softcap);
  if (site.source_keys != nullptr) {
    const Decoder::Cache* first = trials_.decoder().source_caches.data();
    set_attribute(node, "source", ++source_count_);
    set_attribute(node, "source_keys", site.source_keys - first);
    set_attribute(node, "source_values", site.source_values - first);
  }

  result = finish_mixing(result, site.result.name, is_last);
  if (site.result.heads_first) {
    result = writer_.add("Reshape", {result, writer_.list({1, -1, site.heads, site.size})});
    result = transposed(result, {0, 2, 1, 3});
  }
  stand_ins_[site.result.name] = result;
}

void PackedWriter::finish() {
  const std::string& logits = trials_.decoder().config.logits;
  const Shape shape = trials_.shape(logits);
  if (!sampled_.contains(logits) || stand_ins_.contains(logits) || shape.size() != 3 ||
      shape != Shape{1, trials_.steps().front().tokens, shape.back()})
    decline("its logits are not [batch, tokens, vocabulary], made from the last attention");
  onnx::ValueInfoProto& output = *graph_.add_output();
  output.set_name(logits);
  *output.mutable_type() =
      to_onnx({trials_.type(logits), {{{1}, {.name = "sampled"}, {shape.back()}}}});

  std::set<std::string> wanted;
  for (const onnx::NodeProto& node : nodes_) wanted.insert_range(node.input());
  for (const auto& [name, type] : packed_input_types()) {
    if (!wanted.contains(name)) continue;
    onnx::ValueInfoProto& input = *graph_.add_input();
    input.set_name(name);
    *input.mutable_type() = to_onnx(type);
  }
  graph_.mutable_node()->Swap(&nodes_);
}

}  // namespace stagepipe
