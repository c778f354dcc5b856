#include "coordinator/launch/child_process.h"

// Children are polled: a library must leave SIGCHLD to its program, and older kernels lack pidfds.
#define BOOST_PROCESS_V2_DISABLE_SIGNALSET
#define BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN
#define BOOST_PROCESS_V2_DISABLE_NOTIFY_FORK
#define BOOST_PROCESS_USE_STD_FS

#include <csignal>
#include <map>
#include <thread>

#include <boost/asio/system_executor.hpp>
#include <boost/process/v2/environment.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/stdio.hpp>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/error.h"

namespace stagepipe {
namespace {

namespace process = boost::process::v2;
using namespace std::chrono_literals;

// It runs between fork and exec, where only async-signal-safe calls are allowed.
struct OwnGroup {
  pid_t parent = getpid();

  boost::system::error_code on_exec_setup(auto& /*launcher*/, const auto& /*program*/,
                                          auto& /*arguments*/) const {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent) _exit(127);
    sigset_t only_terminal_output;  // Writing to the terminal from another group must not stop it.
    sigemptyset(&only_terminal_output);
    sigaddset(&only_terminal_output, SIGTTOU);
    sigprocmask(SIG_SETMASK, &only_terminal_output, nullptr);
    // Neither a shell nor mpirun starts in a folder that has been removed.
    if (struct stat here{}; stat(".", &here) != 0 || here.st_nlink == 0) std::ignore = chdir("/");
    return {};
  }
};

std::map<std::string, std::string> environment_with(const std::vector<std::string>& entries) {
  std::map<std::string, std::string> variables;
  for (const auto& variable : process::environment::current())
    variables.emplace(variable.key().string(), variable.value().string());
  for (const std::string& entry : entries) {
    const std::string value = entry.substr(entry.find('=') + 1);
    const auto [variable, is_new] = variables.emplace(entry.substr(0, entry.find('=')), value);
    if (!is_new && variable->first == "LD_PRELOAD") variable->second += ":" + value;
  }
  return variables;
}

}  // namespace

struct ChildProcess::Running {
  process::basic_process<boost::asio::system_executor> child;
};

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::vector<std::string>& environment, const Descriptor& input,
                           int output) {
  boost::system::error_code error;
  running_ = std::make_unique<Running>(process::default_process_launcher()(
      boost::asio::system_executor(), error, command.front(),
      std::vector(command.begin() + 1, command.end()),
      process::process_environment(environment_with(environment)),
      process::process_stdio{input.get(), output, output}, OwnGroup()));
  if (error) fail(ErrorKind::failed, "cannot start {}: {}", command.front(), error.message());
}

ChildProcess::~ChildProcess() {
  terminate();
  running_->child.detach();  // Or it would wait for ever for one that not even SIGKILL ends.
}

std::optional<int> ChildProcess::wait_for(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (boost::system::error_code reaped; running_->child.running(reaped);
       std::this_thread::sleep_for(5ms)) {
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
