#pragma once

#include <condition_variable>
#include <future>
#include <thread>

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/ranks/deployer.h"
#include "coordinator/ranks/status_log.h"

namespace stagepipe {

// Keeps a model on a job's ranks, and attaches the dispatcher to them. The job is crash-only: after
// any loss it is ended whole, and a new one gets a new plan on the hosts that still answer.
// Recovery decides, and this carries it out. Thread-safe, but for `start`, `stop` and `resume`.
class Supervisor {
 public:
  struct Listener {
    std::function<void(const Error&)> on_fatal;  // A loss that cannot be mended.
    std::function<bool()> may_restart;  // Whether a host that has returned is worth one now.
  };

  Supervisor(Job& job, const DeployOptions& options, Dispatcher& dispatcher, Activity& activity,
             Listener listener);
  ~Supervisor() { stop(); }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Returns when the first ranks have loaded the model.
  [[nodiscard]] Deployment start(const std::stop_token& stop);

  // Ends the job. After `resume`, which does not block, there is a new one for the same model.
  void stop() { thread_ = {}; }
  void resume();

  [[nodiscard]] const StatusLog& log() const { return log_; }
  [[nodiscard]] proto::Plan plan() const;

  // Null unless they are ready.
  [[nodiscard]] std::shared_ptr<Ranks> ranks() const;

 private:
  // One job, from its launch to its end.
  struct Attempt {
    std::stop_source over;
    std::optional<Error> loss;
    std::shared_ptr<Ranks> ranks;
    std::unique_ptr<Link> frames;
    bool was_ready = false;
  };

  void supervise(const std::stop_token& stop);
  std::optional<Error> run_job(Attempt& attempt, const std::stop_token& stop);
  void launch(Attempt& attempt);
  void wait_for_a_host(const std::stop_token& over);
  void end_job(Attempt& attempt, Job::Ending ending);
  bool recover(Attempt& attempt, const Error& fault, const std::stop_token& stop);

  Job& job_;
  const DeployOptions& options_;
  Dispatcher& dispatcher_;
  Activity& activity_;
  Listener listener_;
  StatusLog log_;

  // For the supervising thread only.
  std::unique_ptr<Deployer> deployer_;
  std::promise<Deployment> first_;
  std::optional<Signature> first_signature_;
  Recovery recovery_;

  mutable std::mutex mutex_;  // For the next two, and each attempt's `loss`.
  proto::Plan plan_;
  std::shared_ptr<Ranks> ranks_;
  std::jthread thread_;
};

}  // namespace stagepipe
