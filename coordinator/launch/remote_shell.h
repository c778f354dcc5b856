#pragma once

#include <chrono>
#include <set>
#include <stop_token>
#include <string>

namespace stagepipe {

// The hosts on which the shell command succeeds in time. They are asked all at once, through ssh or
// whatever PRTE_MCA_plm_ssh_agent names.
[[nodiscard]] std::set<std::string> hosts_that_run(const std::set<std::string>& hosts,
                                                   const std::string& command,
                                                   std::chrono::milliseconds timeout,
                                                   const std::stop_token& stop);

// `text` as one word for a shell.
[[nodiscard]] std::string shell_word(std::string_view text);

}  // namespace stagepipe
