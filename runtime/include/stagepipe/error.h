#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace stagepipe {

// The kind alone picks the exit status and the HTTP status. Frames carry these numbers.
enum class ErrorKind : std::uint8_t {
  failed = 0,            // Not the caller's doing.
  invalid = 1,           // Bad usage, model or input.
  node_failed = 2,       // A node refused the values that a request led to.
  does_not_fit = 3,      // Larger than a budget or a limit; waiting will not help.
  unavailable = 4,       // The model is loading, or its ranks are lost.
  not_found = 5,         // No such model or route.
  unsupported = 6,       // Well-formed, but not something that stagepipe does.
  timed_out = 7,         // A step ran past its limit.
  model_changed = 8,     // A file that holds weights was written to while in use.
  no_sequence = 9,       // The request continues a sequence whose state is not there.
  overloaded = 10,       // A queue is full; waiting may help.
  cancelled = 11,        // The caller no longer wants it.
  late = 12,             // The request's own timeout has passed.
  draining = 13,         // The engine is stopping.
  unauthenticated = 14,  // The API key is missing or wrong.
  forbidden = 15,        // The request comes from a site, or to a name, that is not ours.
};

// What every call throws.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const { return kind_; }

  // The same error, with "`place`: " in front.
  [[nodiscard]] Error at(const std::string& place) const { return {kind_, place + ": " + what()}; }

 private:
  ErrorKind kind_;
};

}  // namespace stagepipe
