#pragma once

#include <string>

#include "server/http/message.h"
#include "server/kserve/infer_request.h"

namespace stagepipe {

// Adds what a reply says of the model, which may be gone by then.
void complete_form(const Engine& engine, ReplyForm& form);

struct ReplyOutput {
  std::string name;
  Value value;
  bool binary = false;
};

// Those that the form asks for, in its order, and classified where it says so. Throws `invalid`.
[[nodiscard]] std::vector<ReplyOutput> pick_outputs(const ReplyForm& form,
                                                    const NamedValues& outputs);

// Binary tensors are sent from their own buffers, and JSON is printed as the client takes it.
// Throws `invalid` if JSON was asked for an output that JSON cannot hold.
[[nodiscard]] HttpReply encode_infer_reply(const ReplyForm& form, const NamedValues& outputs);

}  // namespace stagepipe
