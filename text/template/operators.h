#pragma once

#include <string_view>

#include "text/template/value.h"

namespace stagepipe::jinja {

// For + - * / // % ** and ~.
[[nodiscard]] Value calculate(const Value& left, std::string_view sign, const Value& right);

// For == != < <= > >=, "in" and "not in".
[[nodiscard]] bool compare(const Value& left, std::string_view sign, const Value& right);
[[nodiscard]] bool less(const Value& left, const Value& right);

}  // namespace stagepipe::jinja
