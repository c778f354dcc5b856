#include "coordinator/ranks/status_log.h"

#include <chrono>

#include <spdlog/spdlog.h>

namespace stagepipe {

void StatusLog::set_state(const std::string& state, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  status_.set_state(state);
  status_.set_reason(reason);
}

void StatusLog::set_missing_hosts(const Job::Hosts& hosts) {
  const std::scoped_lock lock(mutex_);
  status_.mutable_missing_hosts()->Assign(hosts.begin(), hosts.end());
}

void StatusLog::add_event(const std::string& kind, const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (status_.events_size() == max_events) status_.mutable_events()->DeleteSubrange(0, 1);
  proto::Status::Event& event = *status_.add_events();
  event.set_unix_seconds(
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
  event.set_kind(kind);
  event.set_message(message);
  if (kind == "restarted") status_.set_restarts(status_.restarts() + 1);
  if (kind != "started")
    spdlog::log(
        kind == "restarted" || kind == "host_returned" ? spdlog::level::info : spdlog::level::warn,
        "{}", message);
}

void StatusLog::note_hosts(const std::vector<proto::Host>& hosts) {
  for (const proto::Host& host : hosts) {
    std::uint64_t& known =
        oom_kills_.try_emplace({host.name(), host.memory_limit().cgroup()}, host.oom_kills())
            .first->second;
    if (std::exchange(known, host.oom_kills()) >= host.oom_kills()) continue;
    add_event("out_of_memory", fmt::format("the kernel on {} ran out of memory and killed a "
                                           "process; lower --memory, or give the host more",
                                           host.name()));
  }
  const std::scoped_lock lock(mutex_);
  status_.set_rank_count(static_cast<std::uint32_t>(hosts.size()));
}

std::optional<Error> StatusLog::why_not_ready() const {
  const std::scoped_lock lock(mutex_);
  if (status_.state() == "ready") return std::nullopt;
  return Error(ErrorKind::unavailable, "the ranks are being started again: " + status_.reason());
}

proto::Status StatusLog::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

}  // namespace stagepipe
