#pragma once

#include <string_view>

#include "text/template/arguments.h"

namespace stagepipe::jinja {

// What `is` names. Throws `unsupported` if there is none.
[[nodiscard]] const Builtin& find_test(std::string_view name);

}  // namespace stagepipe::jinja
