#pragma once

#include <optional>

#include "base/correlation_id.h"
#include "base/error.h"
#include "link/link.h"
#include "proto/frame.pb.h"
#include "tensor/value.h"

namespace stagepipe {

// One microbatch at one cut: every value that is still needed further on, or else the error that
// ended it. A failed microbatch travels on, so that no stage waits for it.
struct Frame {
  CorrelationId microbatch;
  NumberedValues values;
  std::optional<Error> error;
  proto::FrameMetadata metadata;
};

// Neither direction copies the values' bytes.
[[nodiscard]] Message encode(Frame frame);

// A message whose payload was refused gives an error frame that names `receiver` ("rank 2").
[[nodiscard]] Frame decode_frame(Message message, std::string_view receiver);

[[nodiscard]] proto::FrameMetadata metadata_of(const Message& frame);

[[nodiscard]] proto::Error to_proto(const Error& error);
[[nodiscard]] Error from_proto(const proto::Error& error);

}  // namespace stagepipe
