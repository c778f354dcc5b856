#pragma once

#include "link/link.h"
#include "proto/control.pb.h"

namespace stagepipe {

[[nodiscard]] Message encode(const proto::Control& control);
[[nodiscard]] proto::Control decode_control(const Message& message);

}  // namespace stagepipe
