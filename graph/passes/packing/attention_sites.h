#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/passes/packing/cache_views.h"

namespace stagepipe {

// One attention over a cache, in whichever form the exporter wrote it.
struct AttentionSite {
  // A value of the new tokens: [1, tokens, heads × size], or [1, heads, tokens, size].
  struct Heads {
    std::string name;
    bool heads_first = false;
  };
  struct Mask {
    enum class Kind : std::uint8_t { added, shows, hides };
    std::string name;
    Kind kind = Kind::added;
    std::string filler;  // What a Where puts in place of a hidden score, if it is one.
  };

  const onnx::NodeProto* last = nullptr;  // The node that gives the result.
  Heads result;
  Heads queries;
  Heads keys;  // With no name, the keys and values follow the queries, in one value.
  Heads values;
  // If it is over the encoder's result, it has no keys and values of its own, but these.
  const Decoder::Cache* source_keys = nullptr;
  const Decoder::Cache* source_values = nullptr;
  std::int64_t heads = 0;
  std::int64_t cache_heads = 0;
  std::int64_t size = 0;

  float scale = 1;
  std::vector<Factor> factors;  // Further parts of the scale.
  float softcap = 0;
  std::vector<Mask> masks;
  bool is_causal = false;     // Without any mask.
  std::int64_t window = 0;    // Likewise. 0: none.
  std::vector<float> biases;  // What its masks add, if anything: see kernels::Attention.
  std::string sinks;
  bool has_zero_sinks = false;

  std::string cosines;
  std::string sines;
  bool interleaved = false;
  // What GroupQueryAttention is told of its sequence.
  std::string last_position;
  std::string length;
  std::string positions;

  // The values that `settle` needs.
  [[nodiscard]] std::set<std::string> settings() const;
};

// In the graph's order. Declines one that has anything unknown about it.
[[nodiscard]] std::vector<AttentionSite> find_attention_sites(const Trials& trials);

}  // namespace stagepipe
