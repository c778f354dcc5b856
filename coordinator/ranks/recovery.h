#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "coordinator/launch/job.h"
#include "stagepipe/status.h"

namespace stagepipe {

// Decides, as jobs start and fail, whether there is another, on which hosts and when, and whether
// requests wait for it. Owns no thread, socket or clock: the same calls always give the same
// answers.
class Recovery {
 public:
  static constexpr int patience = 4;  // Failed launches in a row for which requests wait.

  enum class Happening : std::uint8_t {
    started,
    restarted,
    ranks_lost,
    start_failed,
    host_lost,
    host_returned,
    out_of_memory,
  };
  struct Event {
    Happening kind{};
    std::string message;
  };
  struct Probe {
    Job::Hosts hosts;
    std::chrono::seconds timeout{};
  };
  struct Verdict {
    Job::Ending ending{};
    std::optional<Probe> probe;         // For `on_probed`. With none, there is no further job.
    std::optional<Error> refusal;       // For all requests, until a job is ready.
    std::chrono::milliseconds pause{};  // Before the next job.
  };

  // `others` are the hosts beside this one.
  Recovery(Job::Hosts others, bool can_restart)
      : others_(std::move(others)), can_restart_(can_restart) {}

  // A job's life: it is launched without the missing hosts, may get ready and do work, and ends by
  // a fault, or in good order after `on_returned` has said so.
  void on_launch() { is_ready_ = false; }
  void on_ready(std::size_t rank_count);
  void on_work_done() { fruitless_jobs_ = 0; }
  // Of the missing hosts, while a job is ready. Whether it should make way for one with those.
  [[nodiscard]] bool on_returned(const Job::Hosts& answering);
  [[nodiscard]] Verdict on_fault(const Error& fault);
  void on_probed(const Probe& probe, const Job::Hosts& answering);

  [[nodiscard]] EngineState state() const { return state_; }
  [[nodiscard]] const std::string& reason() const { return reason_; }
  [[nodiscard]] const Job::Hosts& missing() const { return missing_; }
  // Between two looks at those.
  [[nodiscard]] std::chrono::seconds probe_pause() const { return probe_pause_; }
  [[nodiscard]] std::vector<Event> take_events() { return std::exchange(events_, {}); }

 private:
  void enter(EngineState state, std::string reason);
  void welcome_back(const std::string& host);

  Job::Hosts others_;
  bool can_restart_;
  EngineState state_ = EngineState::loading;
  std::string reason_;
  bool is_ready_ = false;  // The present job.
  Job::Hosts missing_;
  Job::Hosts on_trial_;  // They have returned, but no job has started with them yet.
  std::chrono::seconds probe_pause_{2};
  int failed_launches_ = 0;  // In a row.
  int fruitless_jobs_ = 0;   // In a row, that ended before they had done any work.
  std::vector<Event> events_;
};

}  // namespace stagepipe
