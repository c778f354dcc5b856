#pragma once

#include "text/template/syntax.h"

namespace stagepipe::jinja {

// The outermost scope of `source`, which must outlive it. Keeps `line` at the place that an Error
// is about.
[[nodiscard]] Node parse(const String& source, int& line);

}  // namespace stagepipe::jinja
