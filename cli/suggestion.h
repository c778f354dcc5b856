#pragma once

#include <string>
#include <vector>

namespace stagepipe {

// "; did you mean X?" for the one of `known` that is closest to a mistyped word; or else empty.
[[nodiscard]] std::string suggest(const std::string& word, const std::vector<std::string>& known);

}  // namespace stagepipe
