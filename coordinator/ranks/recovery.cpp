#include "coordinator/ranks/recovery.h"

#include <algorithm>

#include "base/words.h"

namespace stagepipe {

using namespace std::chrono_literals;

void Recovery::on_ready(std::size_t rank_count) {
  const bool is_first = state_ == EngineState::loading;
  events_.push_back(
      {is_first ? Happening::started : Happening::restarted,
       fmt::format("ready{} on {}", is_first ? "" : " again,", count_of(rank_count, "rank"))});
  enter(EngineState::ready, "");
  is_ready_ = true;
  failed_launches_ = 0;
  on_trial_.clear();
}

bool Recovery::on_returned(const Job::Hosts& answering) {
  if (answering.empty()) return false;
  for (const std::string& host : on_trial_ = answering) welcome_back(host);
  enter(EngineState::recovering, "a host has returned");
  return true;
}

Recovery::Verdict Recovery::on_fault(const Error& fault) {
  // A job that did not fit is a reason to look for the missing hosts too.
  const bool is_loss =
      fault.kind() == ErrorKind::unavailable || fault.kind() == ErrorKind::timed_out;
  Verdict verdict{.ending = is_loss ? Job::Ending::forced : Job::Ending::orderly};
  failed_launches_ += is_ready_ ? 0 : 1;
  // Hosts that were only slow to answer get a longer look before anyone is refused for their lack.
  const bool may_pass = (fault.kind() == ErrorKind::unavailable && failed_launches_ < patience) ||
                        (failed_launches_ == 1 && !missing_.empty());
  const bool is_first = state_ == EngineState::loading;
  if (is_first && (!can_restart_ || !may_pass)) return verdict;
  if (!can_restart_ || fault.kind() == ErrorKind::model_changed) {
    enter(EngineState::failed, fault.what());
    return verdict;
  }

  events_.push_back({is_ready_ ? Happening::ranks_lost : Happening::start_failed,
                     fmt::format("{}; starting again", fault.what())});
  if (!is_ready_ && !on_trial_.empty()) {
    probe_pause_ = std::min(4 * probe_pause_, 600s);
    missing_.insert_range(on_trial_);
  } else if (!may_pass) {
    enter(EngineState::unavailable, fault.what());
    verdict.refusal = Error(ErrorKind::unavailable,
                            fmt::format("the ranks cannot be started again: {}", fault.what()));
  } else if (!is_first) {
    enter(EngineState::recovering, fault.what());
  }

  Probe& probe = verdict.probe.emplace(others_, 2s * (1 + std::min(failed_launches_, patience)));
  std::erase_if(probe.hosts, [&](const std::string& host) {
    return on_trial_.contains(host) || (is_loss && !verdict.refusal && missing_.contains(host));
  });
  on_trial_.clear();
  if (const int doublings = std::min(fruitless_jobs_++, 6); doublings > 0)
    verdict.pause = 125ms * (1U << static_cast<unsigned>(doublings));
  return verdict;
}

void Recovery::on_probed(const Probe& probe, const Job::Hosts& answering) {
  for (const std::string& host : probe.hosts) {
    if (answering.contains(host))
      welcome_back(host);
    else if (missing_.insert(host).second)
      events_.push_back({Happening::host_lost, host + " does not answer; going on without it"});
  }
}

void Recovery::enter(EngineState state, std::string reason) {
  state_ = state;
  reason_ = std::move(reason);
}

void Recovery::welcome_back(const std::string& host) {
  if (missing_.erase(host) > 0)
    events_.push_back({Happening::host_returned, host + " answers again"});
}

}  // namespace stagepipe
