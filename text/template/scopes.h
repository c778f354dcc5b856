#pragma once

#include <set>
#include <string_view>

#include "text/template/syntax.h"

namespace stagepipe::jinja {

// Fills in `hidden` throughout `root`, and returns the variables that it may read from outside.
// Jinja decides that before it runs: a variable that a scope sets outside any `if`, before reading
// it, is undefined until then even for the scopes within. Keeps `line` at the place of an Error.
[[nodiscard]] std::set<std::string_view> resolve_scopes(Node& root, int& line);

}  // namespace stagepipe::jinja
