#pragma once

#include <vector>

#include "engine/keys.h"
#include "server/http/message.h"

namespace stagepipe {

// Empty if it has none.
[[nodiscard]] std::string offered_key(const HttpRequest& request);

// Throws `forbidden` if a page of another site made a browser send it.
void check_site(const HttpRequest& request);

// Throws `unauthenticated`. With no keys, throws `forbidden` unless it was sent to an address, a
// private name, or one of `names`, in which "*" is any.
void check_key(const HttpRequest& request, const Keys& keys, const std::vector<std::string>& names);

}  // namespace stagepipe
