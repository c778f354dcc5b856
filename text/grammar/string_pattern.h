#pragma once

#include <string>
#include <string_view>

namespace stagepipe {

// A schema's regular expression, rewritten so that all that xgrammar matches with it is valid
// inside a JSON string. Throws `unsupported` if there is none such, or what xgrammar throws.
[[nodiscard]] std::string enforceable_pattern(std::string_view pattern);

}  // namespace stagepipe
