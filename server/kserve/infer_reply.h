#pragma once

#include <string>

#include "server/http/message.h"
#include "server/kserve/infer_request.h"

namespace stagepipe {

// The one version that a model has.
inline constexpr std::string_view model_version = "1";

// Binary tensors are sent from their own buffers, and JSON is printed as the client takes it.
// Throws `invalid` if JSON was asked for an output that JSON cannot hold.
[[nodiscard]] HttpReply encode_infer_reply(const std::string& model_name, const ReplyForm& form,
                                           const NamedValues& outputs);

}  // namespace stagepipe
