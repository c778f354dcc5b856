#pragma once

#include <cstdint>

#include "proto/plan.pb.h"
#include "runtime/graph/signature.h"

namespace stagepipe {

// Inputs of the planned shapes; the same for the same seed. Floats lie in [-1, 1). Integers are
// 0 or 1, which any table has rows for; an input with "mask" in its name is all ones.
[[nodiscard]] NamedValues random_inputs(const Signature& signature, const proto::Plan& plan,
                                        std::uint64_t seed, Pool& pool);

}  // namespace stagepipe
