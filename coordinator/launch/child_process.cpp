#include "coordinator/launch/child_process.h"

#include <algorithm>
#include <csignal>
#include <thread>

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

void append_pointers(const std::vector<std::string>& strings, std::vector<char*>& pointers) {
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
}

// Between fork and exec, only async-signal-safe calls are allowed.
[[noreturn]] void become(char* const* command, char* const* environment, int input, int output,
                         pid_t parent) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t only_terminal_output;  // Writing to the terminal from another group must not stop it.
  sigemptyset(&only_terminal_output);
  sigaddset(&only_terminal_output, SIGTTOU);
  sigprocmask(SIG_SETMASK, &only_terminal_output, nullptr);
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  // Neither a shell nor mpirun starts in a folder that has been removed.
  if (struct stat here{}; stat(".", &here) != 0 || here.st_nlink == 0) std::ignore = chdir("/");
  close_range(STDERR_FILENO + 1, ~0U, 0);
  if (getppid() == parent) execve(command[0], command, environment);
  _exit(127);
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::vector<std::string>& environment, const Descriptor& input,
                           int output) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  for (const std::string& entry : environment) {
    const std::string name = entry.substr(0, entry.find('=') + 1);
    const auto set = std::ranges::find_if(
        variables, [&](const std::string& each) { return each.starts_with(name); });
    if (set == variables.end())
      variables.push_back(entry);
    else if (name == "LD_PRELOAD=")
      *set += ":" + entry.substr(name.size());
  }
  std::vector<char*> command_pointers;
  std::vector<char*> variable_pointers;
  append_pointers(command, command_pointers);
  append_pointers(variables, variable_pointers);

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0)
    become(command_pointers.data(), variable_pointers.data(), input.get(), output, parent);
  if (pid_ < 0) fail(ErrorKind::failed, "cannot start {}: {}", command.front(), errno_text());
}

std::optional<int> ChildProcess::wait_for(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (std::chrono::steady_clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(5ms);
    }
  }
  return status_;
}

void ChildProcess::terminate(std::chrono::milliseconds patience) {
  if (status_) return;
  kill(pid_, SIGTERM);
  if (wait_for(patience)) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  wait_for(3s);
}

}  // namespace stagepipe
