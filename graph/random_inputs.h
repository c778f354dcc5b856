#pragma once

#include <cstdint>

#include "graph/probe.h"
#include "graph/signature.h"

namespace stagepipe {

// Inputs of these shapes; the same for the same seed. Floats lie in [-1, 1). Integers are
// 0 or 1, which any table has rows for; an input with "mask" in its name is all ones.
[[nodiscard]] NamedValues random_inputs(const Signature& signature, const InputShapes& shapes,
                                        std::uint64_t seed, Pool& pool);

}  // namespace stagepipe
