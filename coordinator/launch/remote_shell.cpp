#include "coordinator/launch/remote_shell.h"

#include <map>

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/printable.h"
#include "coordinator/launch/child_process.h"

namespace stagepipe {

std::set<std::string> hosts_that_run(const std::set<std::string>& hosts, const std::string& command,
                                     std::chrono::milliseconds timeout,
                                     const std::stop_token& stop) {
  using namespace std::chrono_literals;
  const std::string script =
      R"(exec ${PRTE_MCA_plm_ssh_agent:-${OMPI_MCA_plm_rsh_agent:-ssh -o BatchMode=yes}} )"
      R"(${PRTE_MCA_plm_ssh_args:-$OMPI_MCA_plm_rsh_args} "$0" "$1" >/dev/null 2>&1)";
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  std::map<std::string, ChildProcess> shells;
  for (const std::string& host : hosts) {
    try {
      shells.try_emplace(host, std::vector<std::string>{"/bin/sh", "-c", script, host, command},
                         std::vector<std::string>(), nothing);
    } catch (const Error& error) {
      spdlog::warn("cannot ask whether {} answers: {}", quote(host), error.what());
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::set<std::string> succeeded;
  for (auto& [host, shell] : shells) {
    while (!shell.wait_for(20ms) && !stop.stop_requested() &&
           std::chrono::steady_clock::now() < deadline) {
    }
    if (shell.wait_for(0ms) == 0) succeeded.insert(host);
    shell.terminate(0ms);
  }
  return succeeded;
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

}  // namespace stagepipe
