#pragma once

#include <boost/json/fwd.hpp>

namespace stagepipe {

// OpenAI's `messages`, as chat templates expect them:
// - members that are null are dropped, and so is an empty list of tool calls;
// - a list of text parts becomes one string, with a line break between parts;
// - the role `developer` becomes `system`;
// - a tool call's arguments become an object;
// - reasoning goes under both `reasoning_content` and `thinking`, as in Transformers.
// Throws `invalid` or `unsupported` with the place, such as "messages[2].content".
[[nodiscard]] boost::json::array to_conversation(const boost::json::value& messages);

}  // namespace stagepipe
