#pragma once

#include <functional>

#include "cli/commands/commands.h"
#include "cli/terminal/interrupts.h"

namespace stagepipe {

// Posts a chat request, and hands on its server-sent events, in any pieces, until they end or
// `stop` comes. Throws its error.
using AskModel = std::function<void(const boost::json::object& request,
                                    const std::function<void(std::string_view)>& take,
                                    const std::stop_token& stop)>;

// Answers each line of stdin on stdout, with the earlier ones in mind. Returns the exit status.
[[nodiscard]] int converse(const ChatCommand& command, const AskModel& ask, Interrupts& interrupts);

}  // namespace stagepipe
