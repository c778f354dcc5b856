#pragma once

#include "text/template/arguments.h"

namespace stagepipe::jinja {

// `pattern % values`, for %s, %d and %%.
[[nodiscard]] String format_percent(const String& pattern, const Value& values);
// `pattern.format(…)`, for {}, {0} and {name}.
[[nodiscard]] String format_braces(const String& pattern, Arguments& arguments);

}  // namespace stagepipe::jinja
