#pragma once

#include <optional>
#include <string_view>

#include "text/template/arguments.h"

namespace stagepipe::jinja {

// The method, bound to `subject`, if Python has one of that name. Those that would change a dict
// are undefined, as in Jinja's sandbox.
[[nodiscard]] std::optional<Value> find_method(const Value& subject, const String& name);

// Throws `unsupported` if Python has such a method, and we do not.
void check_method(std::string_view name);

}  // namespace stagepipe::jinja
