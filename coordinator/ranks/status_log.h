#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/error.h"
#include "coordinator/ranks/recovery.h"
#include "proto/control.pb.h"
#include "proto/status.pb.h"

namespace stagepipe {

// Keeps /api/v1/status, and logs each event. Thread-safe.
class StatusLog {
 public:
  static constexpr int max_events = 100;  // Past it, the oldest go.

  explicit StatusLog(std::string log_prefix) : log_prefix_(std::move(log_prefix)) {}

  // Takes its state and its events.
  void follow(Recovery& recovery);

  // For each job's ranks, as they say hello. Notices out-of-memory kills since the last job's did.
  void note_hosts(const std::vector<proto::Host>& hosts);

  [[nodiscard]] Status status() const;
  [[nodiscard]] proto::Status history() const;  // But for its state and reason.

 private:
  void add(const Recovery::Event& happened);

  std::string log_prefix_;
  mutable std::mutex mutex_;
  EngineState state_ = EngineState::loading;
  proto::Status status_;
  std::map<std::pair<std::string, std::string>, std::uint64_t> oom_kills_;  // By host and cgroup.
};

}  // namespace stagepipe
