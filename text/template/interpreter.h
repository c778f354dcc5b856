#pragma once

#include <map>
#include <string_view>

#include "text/template/syntax.h"

namespace stagepipe::jinja {

using Variables = std::map<std::string_view, Value, std::less<>,
                           Counted<std::pair<const std::string_view, Value>>>;

// What `root` prints. Keeps `line` at the place that an Error is about.
[[nodiscard]] String interpret(const Node& root, Variables inputs, int& line);

}  // namespace stagepipe::jinja
