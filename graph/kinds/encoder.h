#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "graph/graph.h"
#include "graph/kinds/decoder_config.h"
#include "graph/probe.h"

namespace stagepipe {

// The encoder's phase of an encoder-decoder. Its **source** is what it reads, tokens or features;
// a source's length is that of the result.
struct SourceEncoder {
  static constexpr const char* tokens = "stagepipe.encoder/input_ids";
  static constexpr const char* mask = "stagepipe.encoder/attention_mask";
  static constexpr const char* features = "stagepipe.encoder/input_features";
  static constexpr const char* result = "stagepipe.encoder/result";
  // The cross phase's inputs: that result and, if it is packed, the blocks for it.
  static constexpr const char* encoded = "stagepipe.cross/encoded";
  static constexpr const char* blocks = "stagepipe.cross/blocks";

  [[nodiscard]] bool takes_features() const { return !feature_shape.empty(); }
  // The longest source that goes with that context.
  [[nodiscard]] std::size_t max_length(std::size_t context) const {
    return takes_features() ? feature_length : context;
  }
  // Of the inputs of both phases.
  [[nodiscard]] InputShapes shapes(std::size_t length) const;
  // Its own, for a source of that length.
  [[nodiscard]] NamedValues inputs(const Value& source) const;

  std::vector<ValueInfo> declared;  // Its inputs.
  Shape feature_shape;
  std::size_t feature_length = 0;
  std::int64_t width = 0;
};

// Of the encoder's phase alone. Throws `invalid` if it takes anything else than the above.
[[nodiscard]] SourceEncoder measure_encoder(const Graph& graph, const DecoderConfig& config);

}  // namespace stagepipe
