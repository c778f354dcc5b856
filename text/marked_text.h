#pragma once

#include <string>
#include <vector>

namespace stagepipe {

// Text that remembers which of its bytes a user wrote: those never become a control token.
struct MarkedText {
  std::string text;
  std::vector<bool> from_user;  // One for each byte.
};

}  // namespace stagepipe
