#pragma once

#include <string_view>

#include "text/template/arguments.h"

namespace stagepipe::jinja {

// What `|` names. Throws `unsupported` if there is none.
[[nodiscard]] const Builtin& find_filter(std::string_view name);

// The filters that go through items.
[[nodiscard]] std::span<const Builtin> item_filters();

}  // namespace stagepipe::jinja
