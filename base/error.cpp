#include "base/error.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>

#include "base/printable.h"
#include "base/stderr_reader.h"

namespace stagepipe {

Error to_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {ErrorKind::does_not_fit, "out of memory"};
  }
  return {ErrorKind::failed, printable(exception.what())};
}

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(ErrorKind::failed, "interrupted");
}

std::string errno_text() { return std::generic_category().message(errno); }

void check_invariant(bool holds, std::source_location place) {
  if (holds) return;
  std::fprintf(stderr, "stagepipe: broken invariant at %s:%u\n", place.file_name(), place.line());
  await_stderr_reader();
  std::abort();
}

}  // namespace stagepipe
