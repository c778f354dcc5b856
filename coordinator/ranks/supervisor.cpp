#include "coordinator/ranks/supervisor.h"

#include "base/pause.h"
#include "base/words.h"
#include "coordinator/launch/remote_shell.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

Job::Hosts without(Job::Hosts hosts, const Job::Hosts& others) {
  std::erase_if(hosts, [&](const std::string& host) { return others.contains(host); });
  return hosts;
}

}  // namespace

Supervisor::Supervisor(Job& job, const DeployOptions& options, Dispatcher& dispatcher,
                       Activity& activity, Listener listener)
    : job_(job),
      options_(options),
      dispatcher_(dispatcher),
      activity_(activity),
      listener_(std::move(listener)) {}

Deployment Supervisor::start(const std::stop_token& stop) {
  deployer_ = std::make_unique<Deployer>(options_, job_.shares_process());
  std::future<Deployment> first = first_.get_future();
  thread_ = std::jthread([this](const std::stop_token& own) { supervise(own); });
  const std::stop_callback interrupt(stop, [&] { thread_.request_stop(); });
  return first.get();
}

proto::Plan Supervisor::plan() const {
  const std::scoped_lock lock(mutex_);
  return plan_;
}

std::shared_ptr<Ranks> Supervisor::ranks() const {
  const std::scoped_lock lock(mutex_);
  return ranks_;
}

void Supervisor::supervise(const std::stop_token& stop) {
  std::optional<Error> fault;
  while (!stop.stop_requested()) {
    Attempt attempt;
    const std::uint64_t finished = activity_.executions().count;
    const auto start = std::chrono::steady_clock::now();
    fault = run_job(attempt, stop);
    const bool lasted = attempt.was_ready && std::chrono::steady_clock::now() - start > 60s;
    if (lasted || activity_.executions().count > finished) fruitless_jobs_ = 0;
    if (!fault || stop.stop_requested()) {
      end_job(attempt, attempt.loss ? Job::Ending::forced : Job::Ending::orderly);
      continue;
    }
    // A job that did not fit is no reason to look at the hosts in use, but to look for more.
    const bool is_loss =
        fault->kind() == ErrorKind::unavailable || fault->kind() == ErrorKind::timed_out;
    const bool goes_on = prepare_retry(*fault, attempt.was_ready);
    std::jthread prober;
    if (goes_on)
      prober = std::jthread([&] {
        find_missing_hosts(is_loss ? without(job_.other_hosts(), missing_) : job_.other_hosts(),
                           stop);
      });
    end_job(attempt, is_loss ? Job::Ending::forced : Job::Ending::orderly);
    if (!goes_on) break;
    prober.join();
    back_off(stop);
  }
  if (first_signature_) return;
  first_.set_exception(std::make_exception_ptr(
      stop.stop_requested() || !fault ? Error(ErrorKind::failed, "interrupted") : *fault));
}

// Nothing if it is to end in good order.
std::optional<Error> Supervisor::run_job(Attempt& attempt, const std::stop_token& stop) {
  const std::stop_callback end_with_all(stop, [&] { attempt.over.request_stop(); });
  std::optional<Error> fault;
  try {
    launch(attempt);
    wait_for_a_host(attempt.over.get_token());
  } catch (const std::exception& exception) {
    fault = to_error(exception);
  }
  if (attempt.ranks) attempt.ranks->stop_watching();
  if (attempt.loss && attempt.ranks->have_ended()) {
    if (const std::optional<std::string> cause = job_.explain_loss())
      attempt.loss = Error(ErrorKind::unavailable, "the ranks have ended: " + *cause);
  }
  const std::scoped_lock lock(mutex_);
  ranks_.reset();
  return attempt.loss ? attempt.loss : fault;
}

void Supervisor::launch(Attempt& attempt) {
  const std::stop_token over = attempt.over.get_token();
  deployer_->keep_files();
  std::vector<std::uint32_t> remaining = job_.leave_out(missing_);
  if (missing_.empty()) remaining.clear();
  Uplink uplink = job_.connect(over);
  attempt.frames = std::move(uplink.frames);
  attempt.ranks = std::make_shared<Ranks>(
      std::move(uplink.control), std::chrono::duration<double>(options_.heartbeat_timeout_seconds),
      Ranks::Listener{
          .on_lost =
              [this, &attempt](const Error& error) {
                const std::scoped_lock lock(mutex_);
                attempt.loss = error;
                attempt.over.request_stop();
              },
          .on_clock = [this](std::uint32_t rank,
                             std::int64_t ahead) { activity_.set_clock(rank, ahead); },
          .on_blame = [this](const CorrelationId& microbatch,
                             const Error& error) { dispatcher_.give_up_on(microbatch, error); }});
  const std::vector<proto::Host> hosts = attempt.ranks->wait_for_hosts(over);
  log_.note_hosts(hosts);
  Deployment deployment = deployer_->deploy(*attempt.ranks, hosts, remaining, over);

  const bool is_first = !first_signature_;
  const Signature& first =
      is_first ? first_signature_.emplace(deployment.signature) : *first_signature_;
  {
    const std::scoped_lock lock(mutex_);
    plan_ = deployment.plan;
    ranks_ = attempt.ranks;
  }
  attempt.was_ready = true;
  failed_launches_ = 0;
  on_trial_.clear();
  log_.add_event(
      is_first ? "started" : "restarted",
      fmt::format("ready{} on {}", is_first ? "" : " again,", count_of(hosts.size(), "rank")));
  dispatcher_.attach(
      {.frames = attempt.frames.get(),
       .abandon = [ranks = attempt.ranks](const CorrelationId& id) { ranks->abandon(id); },
       .renumbering = Renumbering(first, deployment.signature)},
      deployment.plan, deployment.workload.max_batch);
  log_.set_state("ready");
  if (is_first) first_.set_value(std::move(deployment));
}

// Returns when the job is over, or when it should make way for one with more hosts.
void Supervisor::wait_for_a_host(const std::stop_token& over) {
  while (pause_for(missing_.empty() ? 1h : probe_pause_, over)) {
    if (missing_.empty() || !listener_.may_restart()) continue;
    on_trial_ = hosts_that_run(missing_, "true", 10s, over);
    if (!listener_.may_restart()) on_trial_.clear();
    if (on_trial_.empty()) continue;
    for (const std::string& host : on_trial_)
      log_.add_event("host_returned", host + " answers again");
    log_.set_missing_hosts(missing_ = without(missing_, on_trial_));
    log_.set_state("recovering", "a host has returned");
    dispatcher_.empty_the_rings(over);
    return;
  }
}

void Supervisor::end_job(Attempt& attempt, Job::Ending ending) {
  dispatcher_.detach(ending == Job::Ending::forced);
  if (attempt.ranks) attempt.ranks->close();
  if (attempt.frames) attempt.frames->close();
  job_.end(ending);
  attempt.frames.reset();
}

bool Supervisor::prepare_retry(const Error& fault, bool was_ready) {
  constexpr int patience = 4;  // Failed launches for which requests are kept waiting.
  failed_launches_ += was_ready ? 0 : 1;
  // Hosts that were only slow to answer get a longer look before anyone is refused for their lack.
  const bool may_be_slow_hosts = failed_launches_ == 1 && !missing_.empty();
  const bool is_passing =
      (fault.kind() == ErrorKind::unavailable && failed_launches_ < patience) || may_be_slow_hosts;
  if (!first_signature_ && (job_.shares_process() || !is_passing)) return false;
  if (job_.shares_process() || fault.kind() == ErrorKind::model_changed) {
    log_.set_state("failed", fault.what());
    listener_.on_fatal(fault);
    return false;
  }
  log_.add_event(was_ready ? "ranks_lost" : "start_failed",
                 fmt::format("{}; starting again", fault.what()));
  if (!was_ready && !on_trial_.empty()) {
    probe_pause_ = std::min(4 * probe_pause_, 600s);
    missing_.insert(on_trial_.begin(), on_trial_.end());
    log_.set_missing_hosts(missing_);
    return true;
  }
  if (first_signature_) log_.set_state(is_passing ? "recovering" : "unavailable", fault.what());
  if (!is_passing)
    dispatcher_.refuse({ErrorKind::unavailable,
                        fmt::format("the ranks cannot be started again: {}", fault.what())},
                       false);
  return true;
}

void Supervisor::back_off(const std::stop_token& stop) {
  const int doublings = std::min(fruitless_jobs_++, 6);
  if (doublings > 0) pause_for(125ms * (1U << static_cast<unsigned>(doublings)), stop);
}

void Supervisor::find_missing_hosts(const Job::Hosts& among, const std::stop_token& stop) {
  const Job::Hosts candidates = without(among, std::exchange(on_trial_, {}));
  const Job::Hosts answering =
      hosts_that_run(candidates, "true", 2s * (1 + std::min(failed_launches_, 4)), stop);
  for (const std::string& host : candidates) {
    if (answering.contains(host) && missing_.erase(host) > 0)
      log_.add_event("host_returned", host + " answers again");
    if (!answering.contains(host) && missing_.insert(host).second)
      log_.add_event("host_lost", host + " does not answer; going on without it");
  }
  log_.set_missing_hosts(missing_);
}

}  // namespace stagepipe
