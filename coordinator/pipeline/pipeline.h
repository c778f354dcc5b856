#pragma once

#include "coordinator/generation/generator.h"
#include "coordinator/ranks/supervisor.h"
#include "coordinator/sequences/sequences.h"

namespace stagepipe {

// A model running on a job's ranks, with the scheduler that its kind calls for. Its queues have no
// bounds of their own: the engine admits. `start` and `stop` are for one thread; the rest is
// thread-safe.
class Pipeline {
 public:
  struct Options : DeployOptions {
    double sequence_timeout_seconds = 60;
    std::size_t max_traced_visits = 10'000;
    std::shared_ptr<Pool> shared_request_pool;  // With other models. It has its limit already.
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

  // These throw `unavailable` until `start` has returned.
  [[nodiscard]] const Signature& signature() const;
  [[nodiscard]] const Workload& workload() const;
  [[nodiscard]] proto::Plan plan() const;
  [[nodiscard]] std::shared_ptr<Ranks> ranks() const;  // Also while they are being started again.

  [[nodiscard]] Status status() const;
  [[nodiscard]] proto::Status status_with_history() const;
  [[nodiscard]] proto::Report last_report() const;  // See Ranks. Empty while there are none.
  [[nodiscard]] const Activity& activity() const { return activity_; }
  // Requests, steps and generations that have no place yet.
  [[nodiscard]] std::size_t waiting() const;
  // Nothing unless it is a decoder that has started.
  [[nodiscard]] std::optional<GenerationCounts> generation_counts() const;
  [[nodiscard]] std::optional<Error> loss() const;

  // Where requests' bytes belong. Its limit is the queue's.
  [[nodiscard]] Pool& request_pool() const { return *request_pool_; }

  // How many microbatches keep every stage busy.
  [[nodiscard]] std::size_t window() const { return std::max(dispatcher_.window(), 1UZ); }
  // How many requests of one row keep every stage busy.
  [[nodiscard]] std::size_t capacity() const;

  // These four need it to have started. `submit_step` is for a model with --state: see Sequences.
  void submit(Request request, OnResult on_result);
  void submit_step(Request request, const SequenceMark& mark, std::optional<Error> refusal,
                   OnResult on_result);
  // Throws if the generation or the model is unfit. Otherwise see Generator::generate.
  void check(const Generation& generation) const;
  void generate(Generation generation, const Request& terms, Generator::Listener listener);

  [[nodiscard]] bool has_sequences() const;
  [[nodiscard]] bool has_sequence(const CorrelationId& id) const;
  // Ends one that it has, after the steps that are in.
  void abandon_sequence(const CorrelationId& id) { sequences_->abandon(id); }

  // Ends the ranks of one that has started, and keeps all else. Requests wait until it is resumed.
  void suspend() { supervisor_.stop(); }
  void resume() { supervisor_.resume(); }

  // From now on `why_refused` says so, and no sequence gets a place.
  void begin_to_drain();
  void fail_all();

  // Fails what is left, and ends the job.
  void stop();

 private:
  [[nodiscard]] OnResult watching(OnResult on_result);
  void start_generator();
  void tick_while_busy(const std::stop_token& stop);
  void note_work();
  void lose(const Error& error);
  void refuse_from_now(const Error& error);
  void require_started() const;

  Job& job_;
  Options options_;
  std::function<void()> on_lost_;
  std::shared_ptr<Pool> request_pool_ =
      options_.shared_request_pool
          ? options_.shared_request_pool
          : std::make_shared<Pool>(Pool::Options{.limit_bytes = options_.max_queued_bytes});
  Activity activity_;
  Dispatcher dispatcher_{request_pool_, activity_};

  mutable std::mutex mutex_;  // For the next two.
  std::optional<Error> refusal_;
  std::optional<Error> loss_;

  // Set before `started_`.
  Signature signature_;
  Workload workload_;
  std::unique_ptr<Sequences> sequences_;
  std::unique_ptr<Generator> generator_;
  std::atomic<bool> started_ = false;

  Supervisor supervisor_;
  std::atomic<bool> may_be_busy_ = false;
  std::jthread ticker_;
};

}  // namespace stagepipe
