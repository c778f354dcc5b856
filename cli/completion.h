#pragma once

#include <map>
#include <string>
#include <vector>

namespace stagepipe {

// A script for bash, which zsh also reads. `options` are each command's long ones.
[[nodiscard]] std::string completion_script(
    const std::map<std::string, std::vector<std::string>>& options);

}  // namespace stagepipe
