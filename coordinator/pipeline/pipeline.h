#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "coordinator/pipeline/dispatcher.h"
#include "coordinator/pipeline/job.h"
#include "coordinator/pipeline/planning.h"
#include "coordinator/pipeline/ranks.h"
#include "runtime/graph/signature.h"

namespace stagepipe {

// A model running on a job's ranks. `start`, `drain` and `stop` are for one thread; the rest is
// thread-safe.
class Pipeline {
 public:
  struct Options {
    PlanChoices plan;
    double step_timeout_seconds = 300;       // Then the step's microbatch fails. 0: none.
    double heartbeat_timeout_seconds = 6;    // Then a silent rank is lost.
    std::size_t max_queued_requests = 4096;  // Past either of these, new requests are refused.
    std::uint64_t max_queued_bytes = 4_GiB;
  };

  // `on_lost` runs on any thread if a rank is lost, after every request has been failed.
  Pipeline(Job& job, Options options, std::function<void()> on_lost);
  ~Pipeline() { stop(); }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  // Reads the model, starts the ranks, plans, and returns when each rank has loaded its stage.
  void start(const std::stop_token& stop);

  // Why a request would not be taken now: loading, draining, a changed model or a lost rank.
  [[nodiscard]] std::optional<Error> why_not_ready() const;

  // These throw `unavailable` until `start` has returned.
  [[nodiscard]] const Signature& signature() const;
  [[nodiscard]] const proto::Plan& plan() const;
  [[nodiscard]] proto::Report report();  // Blocks while the ranks answer.
  [[nodiscard]] proto::Profile profile();

  // Where requests' bytes belong. Its limit is the queue's.
  [[nodiscard]] Pool& request_pool() const { return *request_pool_; }

  // How many microbatches keep every stage busy.
  [[nodiscard]] std::size_t window() const { return window_; }

  // See Dispatcher::submit.
  void submit(NumberedValues inputs, Dispatcher::OnResult on_result);

  // Refuses new requests, and blocks until the others are answered. `give_up` fails them instead.
  void drain(const std::stop_token& give_up);

  // Fails what is left, and ends the job.
  void stop();

  [[nodiscard]] std::optional<Error> loss() const;

 private:
  std::vector<proto::Load> make_plan(std::unique_ptr<SizedModel> model,
                                     const std::vector<proto::Host>& hosts);
  void lose(const Error& error);
  void refuse_from_now(const Error& error);
  void require_started() const;

  Job& job_;
  Options options_;
  std::function<void()> on_lost_;
  std::shared_ptr<Pool> request_pool_ = std::make_shared<Pool>();
  Signature signature_;
  proto::Plan plan_;
  std::size_t window_ = 1;

  mutable std::mutex mutex_;  // For all below.
  bool started_ = false;
  std::optional<Error> refusal_;
  std::optional<Error> loss_;
  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<Ranks> ranks_;
};

}  // namespace stagepipe
