#pragma once

#include <source_location>
#include <stop_token>
#include <string>
#include <utility>

#include <fmt/format.h>

#include "stagepipe/error.h"

namespace stagepipe {

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> format,
                       Arguments&&... arguments) {
  throw Error(kind, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// `exception` itself if it is an Error; otherwise an Error of the kind that suits it.
[[nodiscard]] Error to_error(const std::exception& exception);

// Whether the same request may well succeed at another time.
[[nodiscard]] constexpr bool is_transient(ErrorKind kind) {
  return kind == ErrorKind::unavailable ||
         (kind >= ErrorKind::overloaded && kind <= ErrorKind::draining);
}

void throw_if_stopped(const std::stop_token& stop);

// The system's words for the current `errno`.
[[nodiscard]] std::string errno_text();

// Aborts if `holds` is false. For our own mistakes only: bad input is an Error.
void check_invariant(bool holds, std::source_location place = std::source_location::current());

}  // namespace stagepipe
