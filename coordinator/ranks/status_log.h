#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/error.h"
#include "coordinator/launch/job.h"
#include "proto/control.pb.h"
#include "proto/status.pb.h"

namespace stagepipe {

// Keeps /api/v1/status, and logs each event. Thread-safe.
class StatusLog {
 public:
  static constexpr int max_events = 100;  // Past it, the oldest go.

  StatusLog() { status_.set_state("loading"); }

  void set_state(const std::string& state, const std::string& reason = "");
  void set_missing_hosts(const Job::Hosts& hosts);
  void add_event(const std::string& kind, const std::string& message);

  // For each job's ranks, as they say hello. Notices out-of-memory kills since the last job's did.
  void note_hosts(const std::vector<proto::Host>& hosts);

  [[nodiscard]] proto::Status status() const;
  [[nodiscard]] std::optional<Error> why_not_ready() const;

 private:
  mutable std::mutex mutex_;
  proto::Status status_;
  std::map<std::pair<std::string, std::string>, std::uint64_t> oom_kills_;  // By host and cgroup.
};

}  // namespace stagepipe
