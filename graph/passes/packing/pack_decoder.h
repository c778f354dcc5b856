#pragma once

#include <expected>
#include <optional>
#include <string>

#include "graph/kinds/decoder.h"

namespace stagepipe {

struct PackedDecoder {
  Model model;          // With the inputs of graph/kinds/packed.h, and logits as its only output.
  Signature signature;  // Of the decoder that it was made from.
  std::optional<std::int64_t> rotary_switch;  // A longer prompt's tokens get other rotary tables.
};

// Replaces each attention of a prepared decoder by one over a paged cache, and its recurrent
// layers and quantised products by our own. Or says why it cannot be shown to give the answers of
// the export's own loop up to `context` tokens. Without `cache_is_fp16`, only a model of 32-bit
// weights gets 32 bits.
[[nodiscard]] std::expected<PackedDecoder, std::string> pack_decoder(
    const Graph& graph, const Decoder& decoder, std::int64_t context,
    std::optional<bool> cache_is_fp16);

// Whether each of its attentions is shown to be causal for a whole prompt too.
[[nodiscard]] bool masks_prompts(const Graph& graph, const Decoder& decoder, std::int64_t context);

}  // namespace stagepipe
