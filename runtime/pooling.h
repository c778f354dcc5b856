#pragma once

#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

// FP32 [texts, width], from floats of that shape or of [texts, tokens, width]. Throws
// `node_failed`.
[[nodiscard]] Value pool_texts(const Value& rows, const proto::Pooling& pooling, Pool& pool);

}  // namespace stagepipe
