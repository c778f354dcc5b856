#pragma once

#include <optional>
#include <string>

#include "graph/kinds/decoder.h"

namespace stagepipe {

// Lets a request say, by overriding the weight `first_logit_row`, that it wants a decoder's logits
// only from that token on. It puts a Slice before the output matrix, if all that follows is known
// to act on each token alone. Returns that node's name if it did.
std::optional<std::string> allow_last_logits(Model& model, const Decoder& decoder);

// The opposite, for an export that picks its last token just before the output matrix. Nothing for
// any other.
[[nodiscard]] std::optional<Model> with_all_logits(const Graph& graph, const Decoder& decoder);

// ONNX Runtime's window-sized cache refuses an empty past. A whole one gives the same answers.
void keep_whole_caches(Model& model);

}  // namespace stagepipe
