#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/kinds/encoder.h"
#include "graph/kinds/state.h"
#include "graph/signature.h"

namespace stagepipe {

// Of a merged export: whether to take the branch that has a past.
inline constexpr const char* decoder_flag = "use_cache_branch";
// Of an encoder-decoder: ones for its source, and its tokens' positions as a list.
inline constexpr const char* source_mask = "encoder_attention_mask";
inline constexpr const char* position_list = "cache_position";
// Unlike any other length that shapes are found for.
inline constexpr std::size_t trial_source_length = 11;
// See graph/passes/last_logits.h.
inline constexpr const char* first_logit_row = "stagepipe.first_logit_row";

// A model that takes tokens and its caches so far, and gives logits and the longer caches.
struct Decoder {
  struct Cache {
    StateNames names;
    DataType type = DataType::undefined;
    std::int64_t heads = 0;
    std::int64_t size = -1;
    std::int64_t length = -1;  // Only a source's may be fixed.
  };

  // What a convolution or a linear attention keeps. It starts as zeros, and does not grow.
  struct Recurrent {
    StateNames names;
    DataType type = DataType::undefined;
    Shape shape;  // For one sequence.
  };

  // Whether a wrong guess leaves nothing behind, and a draft sees all that the model does.
  [[nodiscard]] bool can_speculate() const { return recurrent.empty() && !encoder; }

  DecoderConfig config;
  std::vector<Cache> caches;  // Each is [batch, heads, past, size].
  std::vector<Recurrent> recurrent;
  std::vector<Cache> source_caches;      // Their outputs are the cross phase's.
  std::optional<SourceEncoder> encoder;  // Once it has been measured.
  std::string logit_count;  // An input that says how many rows of logits are wanted. Often none.
  std::int64_t vocabulary = -1;
};

// Nothing unless the stored or prepared graph has a decoder's inputs and outputs, and no others.
[[nodiscard]] std::optional<Decoder> find_decoder(const onnx::GraphProto& graph,
                                                  const DecoderConfig& config);
// The cross phase's output for an input of the decoder's. Empty if it is no source cache.
[[nodiscard]] std::string source_output_for(const std::string& input);
// Fills in what only the prepared graph shows: open head sizes, the vocabulary, and the number of
// positions that its tables have. Throws `invalid`.
void measure_decoder(const Graph& graph, Decoder& decoder);

// For one sequence that adds `tokens` to a cache of `past`.
[[nodiscard]] InputShapes decoder_shapes(const Graph& graph, const Decoder& decoder,
                                         std::int64_t tokens, std::int64_t past,
                                         std::size_t source_length = trial_source_length);
// The inputs of such a step that are a single number, if it wants only its last row of logits.
[[nodiscard]] InputNumbers decoder_numbers(const Decoder& decoder, std::int64_t past);
// All its inputs but the caches, as far as the signature has them.
[[nodiscard]] NamedValues decoder_inputs(const Signature& signature, const Decoder& decoder,
                                         std::span<const std::int64_t> tokens, std::int64_t past,
                                         std::size_t source_length = trial_source_length);
[[nodiscard]] State decoder_state(const Graph& graph, const Decoder& decoder);

}  // namespace stagepipe
