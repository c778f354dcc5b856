#pragma once

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/format.h>

namespace stagepipe {

// The kind alone picks the exit status and the HTTP status. Frames carry these numbers.
enum class ErrorKind : std::uint8_t {
  failed = 0,         // Not the caller's doing.
  invalid = 1,        // Bad usage, model or input.
  node_failed = 2,    // A node refused the values that a request led to.
  does_not_fit = 3,   // Larger than a budget or a limit; waiting will not help.
  unavailable = 4,    // Not now: loading, draining, overloaded or lost.
  not_found = 5,      // No such model or route.
  unsupported = 6,    // Well-formed, but not something that stagepipe does.
  timed_out = 7,      // A step ran past its limit.
  model_changed = 8,  // A file that holds weights was written to while in use.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const { return kind_; }

  // The same error, with "`place`: " in front.
  [[nodiscard]] Error at(const std::string& place) const { return {kind_, place + ": " + what()}; }

 private:
  ErrorKind kind_;
};

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> format,
                       Arguments&&... arguments) {
  throw Error(kind, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// `exception` itself if it is an Error; otherwise an Error of the kind that suits it.
[[nodiscard]] Error to_error(const std::exception& exception);

// The system's words for the current `errno`.
[[nodiscard]] std::string errno_text();

// Aborts if `holds` is false. For our own mistakes only: bad input is an Error.
void check_invariant(bool holds, std::source_location place = std::source_location::current());

}  // namespace stagepipe
