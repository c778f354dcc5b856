#include "coordinator/ranks/supervisor.h"

#include "base/pause.h"
#include "coordinator/launch/remote_shell.h"

namespace stagepipe {

using namespace std::chrono_literals;

Supervisor::Supervisor(Job& job, const DeployOptions& options, Dispatcher& dispatcher,
                       Activity& activity, Listener listener)
    : job_(job),
      options_(options),
      dispatcher_(dispatcher),
      activity_(activity),
      listener_(std::move(listener)),
      log_(options.log_prefix),
      recovery_(job.other_hosts(), !job.shares_process()) {}

Deployment Supervisor::start(const std::stop_token& stop) {
  deployer_ = std::make_unique<Deployer>(options_, job_.shares_process());
  std::future<Deployment> first = first_.get_future();
  resume();
  const std::stop_callback interrupt(stop, [&] { thread_.request_stop(); });
  return first.get();
}

void Supervisor::resume() {
  thread_ = std::jthread([this](const std::stop_token& own) { supervise(own); });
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
    if (lasted || activity_.executions().count > finished) recovery_.on_work_done();
    if (!fault || stop.stop_requested())
      end_job(attempt, attempt.loss ? Job::Ending::forced : Job::Ending::orderly);
    else if (!recover(attempt, *fault, stop))
      break;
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
  recovery_.on_launch();
  deployer_->keep_files();
  std::vector<std::uint32_t> remaining = job_.leave_out(recovery_.missing());
  if (recovery_.missing().empty()) remaining.clear();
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
  Deployment deployment = deployer_->deploy(*attempt.ranks, hosts, job_.places(), remaining, over);

  const bool is_first = !first_signature_;
  const Signature& first =
      is_first ? first_signature_.emplace(deployment.signature) : *first_signature_;
  {
    const std::scoped_lock lock(mutex_);
    plan_ = deployment.plan;
    ranks_ = attempt.ranks;
  }
  attempt.was_ready = true;
  dispatcher_.attach(
      {.frames = attempt.frames.get(),
       .abandon = [ranks = attempt.ranks](const CorrelationId& id) { ranks->abandon(id); },
       .renumbering = Renumbering(first, deployment.signature)},
      deployment.plan, deployment.workload.max_batch);
  recovery_.on_ready(hosts.size());
  log_.follow(recovery_);
  if (is_first) first_.set_value(std::move(deployment));
}

// Returns when the job is over, or when it should make way for one with more hosts.
void Supervisor::wait_for_a_host(const std::stop_token& over) {
  const Job::Hosts& missing = recovery_.missing();
  while (pause_for(missing.empty() ? 1h : recovery_.probe_pause(), over)) {
    if (missing.empty() || !listener_.may_restart()) continue;
    const Job::Hosts answering = hosts_that_run(missing, "true", 10s, over);
    if (!listener_.may_restart() || !recovery_.on_returned(answering)) continue;
    log_.follow(recovery_);
    dispatcher_.empty_the_rings(over);
    return;
  }
}

void Supervisor::end_job(Attempt& attempt, Job::Ending ending) {
  dispatcher_.detach({.crashed = ending == Job::Ending::forced});
  if (attempt.ranks) attempt.ranks->close();
  if (attempt.frames) attempt.frames->close();
  job_.end(ending);
  attempt.frames.reset();
}

// Ends the job. Whether there is to be another.
bool Supervisor::recover(Attempt& attempt, const Error& fault, const std::stop_token& stop) {
  const Recovery::Verdict verdict = recovery_.on_fault(fault);
  log_.follow(recovery_);
  if (recovery_.state() == EngineState::failed) listener_.on_fatal(fault);
  if (verdict.refusal) dispatcher_.refuse({.error = *verdict.refusal, .for_good = false});
  const Recovery::Probe probe = verdict.probe.value_or(Recovery::Probe());
  std::future<Job::Hosts> answering = std::async(
      std::launch::async, [&] { return hosts_that_run(probe.hosts, "true", probe.timeout, stop); });
  end_job(attempt, verdict.ending);
  recovery_.on_probed(probe, answering.get());
  log_.follow(recovery_);
  pause_for(verdict.pause, stop);
  return verdict.probe.has_value();
}

}  // namespace stagepipe
