#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "graph/passes/packing/attention_sites.h"
#include "model/node_writer.h"

namespace stagepipe {

// Writes the packed form of a decoder's graph, from the nodes that stay, in their order.
class PackedWriter {
 public:
  // `graph` starts as the decoder's own. It loses its nodes, inputs and outputs.
  PackedWriter(const Trials& trials, onnx::GraphProto& graph, bool cache_is_fp16);

  void add_node(const onnx::NodeProto& node);
  // From the last of either on, only the sampled tokens are computed.
  void add_attention(const AttentionSite& site, bool is_last);
  void add_recurrence(const onnx::NodeProto& node, bool is_last);  // In recurrences.cpp.
  void finish();

  // The length past which rotary tables change, if any does.
  [[nodiscard]] std::optional<std::int64_t> rotary_switch() const { return rotary_switch_; }

 private:
  struct Rotary {
    std::string rows;
    std::string cosines;
    std::string sines;
  };

  [[nodiscard]] bool varies(const std::string& name) const;
  // What the packed graph has for one of the decoder's values.
  std::string read(const std::string& name, bool only_sampled = false);
  std::string stand_in(const std::string& name);
  std::string filled(const std::string& name);
  std::string as_floats(const std::string& value, DataType type);
  std::string by_token(const AttentionSite::Heads& heads, std::int64_t width);
  std::string transposed(const std::string& value, const Shape& order);
  std::string finish_mixing(std::string result, const std::string& name, bool is_last);
  std::string bias_table(const AttentionSite& site);
  std::string add_convolution(const onnx::NodeProto& node, const Shape& state);
  std::string add_delta_rule(const onnx::NodeProto& node, const Shape& state);
  Rotary rotary(const std::string& rows, const std::string& cosines, const std::string& sines);
  [[nodiscard]] Shape target_shape(const onnx::NodeProto& node) const;

  const Trials& trials_;
  onnx::GraphProto& graph_;
  bool cache_is_fp16_;
  NodeList nodes_;
  NodeWriter writer_{graph_, nodes_, "packed/"};
  std::unordered_map<std::string, std::string> stand_ins_;
  std::unordered_map<std::string, std::string> floats_;
  std::set<std::string> sampled_;                // Values that have only the sampled tokens.
  std::map<std::string, std::string> gathered_;  // Such copies of others.
  std::map<std::array<std::string, 3>, Rotary> rotaries_;
  std::optional<std::int64_t> rotary_switch_;
  std::map<std::vector<float>, std::string> bias_tables_;
  std::int64_t source_count_ = 0;
};

// Where a node has its rotary tables, which may come from a RotarySwitch: cosines, then sines.
[[nodiscard]] std::optional<int> first_rotary_table(const onnx::NodeProto& node);
// Which input has the state, if the node is a convolution or a linear attention that keeps one.
[[nodiscard]] std::optional<int> state_input(const onnx::NodeProto& node);
// Whether its second input gives only its result's shape, which the packed graph has as a constant.
[[nodiscard]] bool takes_a_shape(const onnx::NodeProto& node);

}  // namespace stagepipe
