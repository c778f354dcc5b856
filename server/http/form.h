#pragma once

#include "server/http/message.h"

namespace stagepipe {

struct FormField {
  std::string name;
  Buffer value;  // A part of the request's body.
};

// Of a multipart/form-data body, with 64 fields at most. Throws `invalid`.
[[nodiscard]] std::vector<FormField> parse_form(const HttpRequest& request);

}  // namespace stagepipe
