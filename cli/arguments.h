#pragma once

#include <optional>
#include <ostream>

#include "cli/commands/commands.h"

namespace stagepipe {

// Nothing if the user only asked for help or the version, which go to `out`. Throws `invalid`.
[[nodiscard]] std::optional<Command> parse_arguments(int argc, const char* const* argv,
                                                     std::ostream& out);

}  // namespace stagepipe
