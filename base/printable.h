#pragma once

#include <string>
#include <string_view>

namespace stagepipe {

// `text` with control characters and bytes that are not UTF-8 written as \xNN, so that it is safe
// on one line of a terminal, a log or a JSON string.
[[nodiscard]] std::string printable(std::string_view text);

// A user's name for something, as a message shows it: printable, cut short if long, and in quotes.
[[nodiscard]] std::string quote(std::string_view name);

// For a name in JSON or protobuf, which must come back as it was: changed only if it is not UTF-8.
[[nodiscard]] std::string as_utf8(std::string_view name);

}  // namespace stagepipe
