#pragma once

#include "coordinator/generation/generator.h"
#include "coordinator/ranks/supervisor.h"
#include "coordinator/sequences/sequences.h"

namespace stagepipe {

// A model running on a job's ranks. `start`, `drain` and `stop` are for one thread; the rest is
// thread-safe.
class Pipeline {
 public:
  struct Options : DeployOptions {
    // Past it, or `max_queued_bytes`, new ones are refused.
    std::size_t max_queued_requests = 4096;
    double sequence_timeout_seconds = 60;
    bool shares_prefixes = true;
    std::size_t max_traced_visits = 10'000;
  };

  // `on_lost` runs on any thread if ranks that cannot be started again are lost, after every
  // request has been failed.
  Pipeline(Job& job, Options options, std::function<void()> on_lost);
  ~Pipeline() { stop(); }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  // Reads the model, starts the ranks, plans, and returns when each rank has loaded its stage.
  void start(const std::stop_token& stop);

  // Why no request is taken now: loading, draining, a changed model, or ranks that do not start.
  [[nodiscard]] std::optional<Error> why_refused() const;

  // The same; or that the ranks are being started again, while requests wait.
  [[nodiscard]] std::optional<Error> why_not_ready() const;

  // The same as `why_refused`; or that the queue is full.
  [[nodiscard]] std::optional<Error> why_no_room() const;

  // These throw `unavailable` until `start` has returned.
  [[nodiscard]] const Signature& signature() const;
  [[nodiscard]] const Workload& workload() const;
  [[nodiscard]] proto::Plan plan() const;
  [[nodiscard]] std::shared_ptr<Ranks> ranks() const;  // Also while they are being started again.

  [[nodiscard]] proto::Status status() const;
  [[nodiscard]] proto::Report last_report() const;  // See Ranks. Empty while there are none.
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Activity& activity() const { return activity_; }
  // Requests, steps and generations that have no place yet.
  [[nodiscard]] std::size_t waiting() const;
  // Nothing unless it is a decoder that has started.
  [[nodiscard]] std::optional<GenerationCounts> generation_counts() const;

  // Where requests' bytes belong. Its limit is the queue's.
  [[nodiscard]] Pool& request_pool() const { return *request_pool_; }

  // How many requests of one row keep every stage busy.
  [[nodiscard]] std::size_t capacity() const;

  // Throws `invalid` if the model only generates. Call it before `submit`.
  void check_takes_tensors() const;
  // `mark` is needed if the model has --state, and ignored if not.
  void submit(Request request, const SequenceMark& mark, OnResult on_result);

  // Throws at once if the prompt or the model is unfit. Otherwise see Generator::generate.
  void check_prompt(const Prompt& prompt) const;
  void generate(Prompt prompt, std::stop_token client_left, Generator::Listener listener);

  // Refuses new requests, and blocks until the others are answered. `give_up` fails them instead.
  void drain(const std::stop_token& give_up);

  // Fails what is left, and ends the job.
  void stop();

  [[nodiscard]] std::optional<Error> loss() const;

 private:
  [[nodiscard]] std::optional<Error> own_refusal() const;
  [[nodiscard]] std::optional<Error> sequence_refusal(const SequenceMark& mark) const;
  void start_generator();
  void lose(const Error& error);
  void refuse_from_now(const Error& error);
  void require_started() const;
  [[nodiscard]] std::optional<Error> open_one();
  void close_one();

  Job& job_;
  Options options_;
  std::function<void()> on_lost_;
  std::shared_ptr<Pool> request_pool_ = std::make_shared<Pool>();
  Activity activity_;
  Dispatcher dispatcher_;

  // Set before `started_`.
  Signature signature_;
  Workload workload_;
  std::unique_ptr<Sequences> sequences_;
  std::unique_ptr<Generator> generator_;
  std::atomic<bool> started_ = false;

  mutable std::mutex mutex_;  // For the next four.
  std::condition_variable idle_;
  std::size_t open_count_ = 0;
  std::optional<Error> refusal_;
  std::optional<Error> loss_;

  Supervisor supervisor_;
  std::jthread ticker_;
};

}  // namespace stagepipe
