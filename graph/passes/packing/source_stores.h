#pragma once

#include "graph/kinds/decoder.h"

namespace stagepipe {

// Has the cross phase put its results in the caches of the `packed` decoder's attentions.
[[nodiscard]] Model with_source_stores(Model cross, const Model& packed, const Decoder& decoder);

}  // namespace stagepipe
