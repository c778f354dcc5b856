#pragma once

#include "graph/kinds/decoder.h"

namespace stagepipe {

// Orders an encoder-decoder's nodes so that any stage gets like shares of the encoder and of the
// decoder: ranks are then in balance whether sources or answers are the longer. Each layer's cross
// nodes come just before the node that needs them.
[[nodiscard]] Model interleave_phases(const Model& model, const Decoder& decoder);

}  // namespace stagepipe
