#include "coordinator/launch/launched_job.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <ranges>

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "link/local_socket.h"
#include "link/socket_link.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// The one that belongs to the MPI that we were built with comes first.
std::string find_mpirun(const fs::path& program, const fs::path& mpi_prefix) {
  std::vector<fs::path> candidates{program.parent_path() / "mpirun", STAGEPIPE_MPIEXEC,
                                   mpi_prefix / "bin/mpirun"};
  const char* path = std::getenv("PATH");
  for (const std::string_view folder : split(path != nullptr ? path : "", ':'))
    candidates.push_back(fs::path(folder) / "mpirun");
  for (const fs::path& candidate : candidates) {
    if (access(candidate.c_str(), X_OK) == 0) return fs::absolute(candidate).string();
  }
  fail(ErrorKind::failed, "cannot find mpirun; put your MPI's bin folder on PATH");
}

bool uses_ssh() {
  const char* agent = std::getenv("PRTE_MCA_plm_ssh_agent");
  if (agent == nullptr) agent = std::getenv("OMPI_MCA_plm_rsh_agent");
  return agent == nullptr ||
         fs::path(std::string_view(agent).substr(0, std::string_view(agent).find(' ')))
                 .filename() == "ssh";
}

// Given as variables, so that a user's own setting of any of them wins.
std::vector<std::string> mpi_settings(const fs::path& scratch, bool one_host) {
  std::vector<std::string> settings{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"};
  settings.emplace_back("HOME=/");  // Services may have none, and Open MPI then refuses to start.
  if (one_host) {
    settings.append_range(std::vector<std::string>{
        "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm", "PRTE_MCA_plm_ssh_agent=false",
        "PRTE_MCA_prte_tmpdir_base=" + scratch.string()});
  } else {
    // Without these, the ssh to a host that is gone would outlive the job.
    if (uses_ssh() && std::getenv("OMPI_MCA_plm_rsh_args") == nullptr)
      settings.emplace_back(
          "PRTE_MCA_plm_ssh_args=-o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=3 -o "
          "ServerAliveCountMax=3");
    // That one takes a second to start, and fast networks go through UCX or the ofi MTL.
    settings.emplace_back("OMPI_MCA_btl=^ofi");
    // A daemon that is cut off notices, and ends.
    settings.append_range(std::vector<std::string>{
        "PRTE_MCA_prte_local_tmpdir_base=" + scratch.string(), "PRTE_MCA_plm_ssh_no_tree_spawn=1",
        "PRTE_MCA_oob_tcp_keepalive_time=5", "PRTE_MCA_oob_tcp_keepalive_intvl=1",
        "PRTE_MCA_oob_tcp_keepalive_probes=5"});
  }
  return settings;
}

// By a link, since the variable cannot hold a path with a space or a colon in it.
std::string preload_loopback(const fs::path& program, const fs::path& scratch) {
  const fs::path library = program.parent_path().parent_path() / "lib/stagepipe/libloopback.so";
  if (!fs::exists(library))
    fail(ErrorKind::failed, "{} is missing; install stagepipe again", quote(library.string()));
  fs::create_symlink(library, scratch / library.filename());
  return "LD_PRELOAD=" + (scratch / library.filename()).string();
}

std::vector<HostSlots> place(std::vector<HostSlots> hosts, std::uint32_t rank_count) {
  if (hosts.empty()) return {{"localhost", rank_count}};
  for (HostSlots& host : hosts) rank_count -= host.slots = std::min(host.slots, rank_count);
  for (std::uint32_t rank = 0; rank < rank_count; ++rank) ++hosts[rank % hosts.size()].slots;
  std::erase_if(hosts, [](const HostSlots& host) { return host.slots == 0; });
  return hosts;
}

}  // namespace

std::uint32_t count_ranks(const std::vector<HostSlots>& hosts) {
  return std::ranges::fold_left(hosts | std::views::transform(&HostSlots::slots), 0U, std::plus());
}

LaunchedJob::LaunchedJob(Options options)
    : options_(std::move(options)),
      placed_(place(options_.hosts, options_.rank_count)),
      in_use_(placed_) {}

Job::Hosts LaunchedJob::other_hosts() const {
  return placed_ | std::views::drop(1) | std::views::transform(&HostSlots::name) |
         std::ranges::to<Hosts>();
}

std::vector<std::string> LaunchedJob::places() const {
  std::vector<std::string> names;
  for (const auto& [name, slots] : in_use_) names.insert(names.end(), slots, name);
  return names;
}

std::vector<std::uint32_t> LaunchedJob::leave_out(const Hosts& hosts) {
  std::vector<std::uint32_t> remaining;
  in_use_.clear();
  std::uint32_t first = 0;
  for (const HostSlots& host : placed_) {
    if (!hosts.contains(host.name)) {
      in_use_.push_back(host);
      remaining.append_range(std::views::iota(first, first + host.slots));
    }
    first += host.slots;
  }
  return remaining;
}

std::vector<std::string> LaunchedJob::command(const fs::path& scratch,
                                              const std::string& socket) const {
  std::vector<std::string> words{find_mpirun(options_.program, options_.mpi_prefix), "-n",
                                 std::to_string(count_ranks(in_use_))};
  if (options_.is_open_mpi)
    words.insert(words.end(), {"--oversubscribe", "--bind-to", "none", "--stdin", "none"});
  if (!options_.hosts.empty()) {
    std::ofstream hostfile(scratch / "hostfile");
    for (const auto& [name, slots] : in_use_)
      hostfile << name << (options_.is_open_mpi ? " slots=" : ":") << slots << '\n';
    // The current folder may not exist on other hosts.
    words.insert(words.end(), {options_.is_open_mpi ? "--hostfile" : "-f",
                               (scratch / "hostfile").string(), "-wdir", "/"});
  }
  words.insert(words.end(), {options_.program, "rank", socket, scratch.string()});
  words.append_range(options_.rank_arguments);
  return words;
}

void LaunchedJob::fail_to_start(int status) const {
  const bool was_killed = status == 128 + SIGKILL || status == 128 + SIGTERM;
  fail(restart_timeout_ || was_killed ? ErrorKind::unavailable : ErrorKind::failed,
       "mpirun could not start the ranks (status {}); its reason is above{}", status,
       options_.hosts.empty() ? "" : ", and `stagepipe doctor` checks the hosts");
}

Uplink LaunchedJob::connect(const std::stop_token& stop) {
  const LocalListener listener;
  const ScratchFolder& scratch = scratch_.emplace();
  spdlog::info("starting {}", count_of(count_ranks(in_use_), "rank"));
  const bool one_host =
      in_use_.size() == 1 && (in_use_.front().name == "localhost" || restart_timeout_.has_value());
  std::vector<std::string> settings = mpi_settings(scratch.path(), one_host);
  if (in_use_.size() == 1) settings.push_back(preload_loopback(options_.program, scratch.path()));
  ChildProcess& mpirun = mpirun_.emplace(command(scratch.path(), listener.name()), settings,
                                         scratch.lifeline(), output_.emplace().descriptor());
  const auto start = std::chrono::steady_clock::now();
  const std::chrono::seconds timeout = restart_timeout_.value_or(120s);
  const auto accept = [&] {
    while (true) {
      if (Descriptor socket = listener.accept(50ms)) return make_socket_link(std::move(socket));
      throw_if_stopped(stop);
      if (const std::optional<int> status = mpirun.wait_for(0ms)) {
        output_.reset();
        fail_to_start(*status);
      }
      if (std::chrono::steady_clock::now() > start + timeout) {
        fail(restart_timeout_ ? ErrorKind::unavailable : ErrorKind::timed_out,
             "the ranks did not start within {} s; `stagepipe doctor` checks the hosts",
             timeout.count());
      }
    }
  };
  Uplink uplink{.control = accept(), .frames = accept()};
  connected_ = true;
  if (!restart_timeout_)
    restart_timeout_ = 10s + std::chrono::ceil<std::chrono::seconds>(
                                 3 * (std::chrono::steady_clock::now() - start));
  return uplink;
}

std::optional<std::string> LaunchedJob::explain_loss() {
  if (!mpirun_ || !output_) return std::nullopt;
  const std::optional<int> status = mpirun_->wait_for(300ms);
  if (!status) return std::nullopt;
  return output_->find_cause().value_or(fmt::format("mpirun has ended with status {}", *status));
}

void LaunchedJob::end(Ending ending) {
  if (mpirun_ && connected_ && ending == Ending::orderly) mpirun_->wait_for(5s);
  if (mpirun_) mpirun_->terminate(500ms);
  mpirun_.reset();
  output_.reset();
  scratch_.reset();
  connected_ = false;
}

}  // namespace stagepipe
