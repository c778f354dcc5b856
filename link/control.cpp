#include "link/control.h"

#include "base/error.h"

namespace stagepipe {

Message encode(const proto::Control& control) { return {.header = control.SerializeAsString()}; }

proto::Control decode_control(const Message& message) {
  proto::Control control;
  if (!control.ParseFromString(message.header))
    fail(ErrorKind::failed, "a message between ranks is damaged");
  return control;
}

}  // namespace stagepipe
