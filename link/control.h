#pragma once

#include "proto/control.pb.h"
#include "link/link.h"

namespace stagepipe {

[[nodiscard]] Message encode(const proto::Control& control);
[[nodiscard]] proto::Control decode_control(const Message& message);

}  // namespace stagepipe
