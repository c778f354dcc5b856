#include "coordinator/ranks/status_log.h"

#include <chrono>

#include <spdlog/spdlog.h>

namespace stagepipe {

void StatusLog::follow(Recovery& recovery) {
  const std::scoped_lock lock(mutex_);
  state_ = recovery.state();
  status_.set_reason(recovery.reason());
  status_.mutable_missing_hosts()->Assign(recovery.missing().begin(), recovery.missing().end());
  for (const Recovery::Event& event : recovery.take_events()) add(event);
}

void StatusLog::add(const Recovery::Event& happened) {
  using enum Recovery::Happening;
  constexpr std::array names{"started",   "restarted",     "ranks_lost",   "start_failed",
                             "host_lost", "host_returned", "out_of_memory"};
  const auto& [kind, message] = happened;
  if (status_.events_size() == max_events) status_.mutable_events()->DeleteSubrange(0, 1);
  proto::Status::Event& event = *status_.add_events();
  event.set_unix_seconds(
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
  event.set_kind(names.at(std::to_underlying(kind)));
  event.set_message(message);
  if (kind == restarted) status_.set_restarts(status_.restarts() + 1);
  if (kind != started)
    spdlog::log(
        kind == restarted || kind == host_returned ? spdlog::level::info : spdlog::level::warn,
        "{}{}", log_prefix_, message);
}

void StatusLog::note_hosts(const std::vector<proto::Host>& hosts) {
  const std::scoped_lock lock(mutex_);
  for (const proto::Host& host : hosts) {
    std::uint64_t& known =
        oom_kills_.try_emplace({host.name(), host.memory_limit().cgroup()}, host.oom_kills())
            .first->second;
    if (std::exchange(known, host.oom_kills()) >= host.oom_kills()) continue;
    add({Recovery::Happening::out_of_memory,
         fmt::format("the kernel on {} ran out of memory and killed a "
                     "process; lower --memory, or give the host more",
                     host.name())});
  }
  status_.set_rank_count(static_cast<std::uint32_t>(hosts.size()));
}

Status StatusLog::status() const {
  const std::scoped_lock lock(mutex_);
  return {state_, status_.reason(), status_.rank_count(), status_.restarts()};
}

proto::Status StatusLog::history() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

}  // namespace stagepipe
