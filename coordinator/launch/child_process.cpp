#include "coordinator/launch/child_process.h"

// Version 2 needs either SIGCHLD, which a library must leave to its program, or pidfds, which older
// kernels lack.
#define BOOST_PROCESS_VERSION 1
#define BOOST_PROCESS_USE_STD_FS

#include <csignal>
#include <thread>

#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/env.hpp>
#include <boost/process/v1/error.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/extend.hpp>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/error.h"

namespace stagepipe {
namespace {

namespace process = boost::process::v1;
using namespace std::chrono_literals;

// It runs between fork and exec, where only async-signal-safe calls are allowed.
struct OwnGroup : process::extend::handler {
  void on_exec_setup(auto& /*executor*/) const {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent) _exit(127);
    sigset_t only_terminal_output;  // Writing to the terminal from another group must not stop it.
    sigemptyset(&only_terminal_output);
    sigaddset(&only_terminal_output, SIGTTOU);
    sigprocmask(SIG_SETMASK, &only_terminal_output, nullptr);
    // Neither a shell nor mpirun starts in a folder that has been removed.
    if (struct stat here{}; stat(".", &here) != 0 || here.st_nlink == 0) std::ignore = chdir("/");
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    close_range(3, ~0U, CLOSE_RANGE_CLOEXEC);
  }

  int input = -1;
  int output = -1;
  pid_t parent = getpid();
};

process::environment environment_with(const std::vector<std::string>& entries) {
  process::environment variables = boost::this_process::environment();
  for (const std::string& entry : entries) {
    const std::string name = entry.substr(0, entry.find('='));
    if (variables.count(name) == 0 || name == "LD_PRELOAD")
      variables[name] += entry.substr(name.size() + 1);
  }
  return variables;
}

}  // namespace

struct ChildProcess::Running {
  process::child child;
};

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::vector<std::string>& environment, const Descriptor& input,
                           int output) {
  std::error_code error;
  running_ = std::make_unique<Running>(process::child(
      process::exe = command.front(),
      process::args = std::vector(command.begin() + 1, command.end()),
      environment_with(environment), OwnGroup{.input = input.get(), .output = output}, error));
  if (error) fail(ErrorKind::failed, "cannot start {}: {}", command.front(), error.message());
}

ChildProcess::~ChildProcess() {
  terminate();
  running_->child.detach();  // Or it would wait for ever for one that not even SIGKILL ends.
}

std::optional<int> ChildProcess::wait_for(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (std::error_code reaped; running_->child.running(reaped); std::this_thread::sleep_for(5ms)) {
    if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
  }
  const int status = running_->child.native_exit_code();
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void ChildProcess::terminate(std::chrono::milliseconds patience) {
  if (wait_for(0ms)) return;
  const pid_t id = running_->child.id();
  kill(id, SIGTERM);
  if (wait_for(patience)) return;
  kill(-id, SIGKILL);
  wait_for(3s);
}

}  // namespace stagepipe
