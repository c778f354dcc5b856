#pragma once

#include <optional>

#include "graph/kinds/decoder.h"

namespace stagepipe {

// A decoder that also sees images has three positions for each token, which are the same for text.
// This gives it one, and the usual rotation. Nothing if it has one, or reads them in another way.
[[nodiscard]] std::optional<Model> with_text_positions(const Graph& graph, const Decoder& decoder);

}  // namespace stagepipe
