#pragma once

#include <string_view>

#include "text/template/value.h"

// What Python does with strings. Every byte keeps its mark. A negative `limit` is none.
namespace stagepipe::jinja {

enum class Side : std::uint8_t { left, right, both };

// The offset in bytes of the first `wanted`, or from the right of the last, or `String::npos`.
[[nodiscard]] std::size_t search(std::string_view text, std::string_view wanted,
                                 Side from = Side::left);

// Takes off white space, or any of `characters` unless that is none.
[[nodiscard]] String strip(String text, Side side, const Value& characters = nullptr);
// At runs of white space if `separator` is none.
[[nodiscard]] List split(String text, const Value& separator, Integer limit = -1,
                         Side from = Side::left);
[[nodiscard]] List split_lines(const String& text, bool keep_ends = false);
[[nodiscard]] String join(const List& strings, const String& separator);
[[nodiscard]] String replace(const String& text, const String& old, const String& replacement,
                             Integer limit);

}  // namespace stagepipe::jinja
