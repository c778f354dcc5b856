// Comes before every source under ThreadSanitizer. Protobuf would otherwise add a member to each
// message, which the messages of ONNX's prebuilt libraries lack.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_THREAD_SANITIZER
