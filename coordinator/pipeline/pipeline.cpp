#include "coordinator/pipeline/pipeline.h"

#include <spdlog/spdlog.h>

#include "base/clock.h"
#include "coordinator/dispatch/row_check.h"

namespace stagepipe {
namespace {

Error loading_error() { return {ErrorKind::unavailable, "the model is still loading"}; }
Error stopping_error() { return {ErrorKind::draining, "stagepipe is stopping"}; }

}  // namespace

Pipeline::Pipeline(Job& job, Options options, std::function<void()> on_lost)
    : job_(job),
      options_(std::move(options)),
      on_lost_(std::move(on_lost)),
      activity_(options_.max_traced_visits),
      supervisor_(
          job, options_, dispatcher_, activity_,
          {.on_fatal = [this](const Error& error) { lose(error); },
           .may_restart =
               [this] { return started_ && (!sequences_ || sequences_->live_count() == 0); }}) {}

void Pipeline::start(const std::stop_token& stop) {
  Deployment first = supervisor_.start(stop);
  signature_ = std::move(first.signature);
  workload_ = std::move(first.workload);
  if (first.queue_bytes)
    request_pool_->configure({.limit_bytes = *first.queue_bytes,
                              .max_idle_bytes = job_.shares_process() ? 4_MiB : 64_MiB});
  {
    const std::stop_callback interrupt(stop, [&] { fail_all(); });
    if (workload_.max_batch > 0)
      check_rows_are_independent(dispatcher_, signature_, workload_.request_shapes,
                                 workload_.max_batch);
    if (workload_.kind == ModelKind::decoder) start_generator();
  }
  if (workload_.kind == ModelKind::stateful) {
    sequences_ = std::make_unique<Sequences>(
        dispatcher_, SequenceTable::Limits{workload_.capacity.max_sequences,
                                           to_nanoseconds(options_.sequence_timeout_seconds)});
  }
  activity_.clear();
  ticker_ = std::jthread([this](const std::stop_token& over) { tick_while_busy(over); });
  started_ = true;
}

void Pipeline::tick_while_busy(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { note_work(); });
  while (!stop.stop_requested()) {
    may_be_busy_.wait(false);
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
    may_be_busy_ = false;
    dispatcher_.tick();
    if (sequences_) sequences_->tick();
    if (generator_) generator_->tick();
    const GenerationCounts counts = generator_ ? generator_->counts() : GenerationCounts();
    if (!dispatcher_.is_idle() || has_sequences() || counts.running + counts.waiting > 0)
      may_be_busy_ = true;
  }
}

// Call it once the work can be seen.
void Pipeline::note_work() {
  if (!may_be_busy_.exchange(true)) may_be_busy_.notify_one();
}

bool Pipeline::has_sequences() const {
  return sequences_ && sequences_->waiting() + sequences_->live_count() > 0;
}

bool Pipeline::has_sequence(const CorrelationId& id) const {
  return sequences_ && sequences_->knows(id);
}

void Pipeline::start_generator() {
  const Decoding& decoding = workload_.decoding;
  generator_ = std::make_unique<Generator>(dispatcher_, signature_, decoding,
                                           workload_.capacity.max_context);
  if (decoding.only_generates()) signature_ = decoding.exported;
  const std::optional<Error> error = generator_->warm_up();
  if (!error) return;
  // Other tokens may fare better, and each request gets its own error.
  if (error->kind() != ErrorKind::node_failed && error->kind() != ErrorKind::invalid)
    throw Error(*error);
  spdlog::warn("a trial generation failed: {}", error->what());
}

std::optional<Error> Pipeline::why_refused() const {
  {
    const std::scoped_lock lock(mutex_);
    if (refusal_ || !started_) return refusal_.value_or(loading_error());
  }
  return dispatcher_.refusal();
}

std::optional<Error> Pipeline::why_not_ready() const {
  return why_refused().or_else([&]() -> std::optional<Error> {
    const Status status = supervisor_.log().status();
    if (status.state == EngineState::ready) return std::nullopt;
    return Error(ErrorKind::unavailable, "the ranks are being started again: " + status.reason);
  });
}

void Pipeline::require_started() const {
  if (!started_) throw why_refused().value_or(loading_error());
}

const Signature& Pipeline::signature() const {
  require_started();
  return signature_;
}

const Workload& Pipeline::workload() const {
  require_started();
  return workload_;
}

proto::Plan Pipeline::plan() const {
  require_started();
  return supervisor_.plan();
}

std::shared_ptr<Ranks> Pipeline::ranks() const {
  require_started();
  if (std::shared_ptr<Ranks> current = supervisor_.ranks()) return current;
  throw why_not_ready().value_or(
      Error(ErrorKind::unavailable, "the ranks are being started again"));
}

proto::Report Pipeline::last_report() const {
  const std::shared_ptr<Ranks> current = supervisor_.ranks();
  return current ? current->last_report() : proto::Report();
}

Status Pipeline::status() const {
  Status status = supervisor_.log().status();
  const std::scoped_lock lock(mutex_);
  if (!started_) status.state = EngineState::loading;
  if (refusal_) {
    status.state =
        refusal_->kind() == ErrorKind::draining ? EngineState::stopping : EngineState::failed;
    status.reason = refusal_->what();
  }
  return status;
}

proto::Status Pipeline::status_with_history() const {
  constexpr std::array states{"loading",     "ready",    "recovering",
                              "unavailable", "stopping", "failed"};
  const Status now = status();
  proto::Status history = supervisor_.log().history();
  history.set_state(states.at(std::to_underlying(now.state)));
  history.set_reason(now.reason);
  return history;
}

std::size_t Pipeline::capacity() const {
  return (dispatcher_.window() + 2) * std::max<std::size_t>(workload_.max_batch, 1);
}

OnResult Pipeline::watching(OnResult on_result) {
  return [this, on_result = std::move(on_result)](Result result) mutable {
    if (!result && result.error().kind() == ErrorKind::model_changed)
      refuse_from_now(result.error());
    on_result(std::move(result));
  };
}

void Pipeline::submit(Request request, OnResult on_result) {
  dispatcher_.submit(std::move(request), watching(std::move(on_result)));
  note_work();
}

void Pipeline::submit_step(Request request, const SequenceMark& mark, std::optional<Error> refusal,
                           OnResult on_result) {
  // Sequences that wait for a place must leave room for the steps of those that have one.
  if (mark.start &&
      sequences_->live_count() >= workload_.capacity.max_sequences * dispatcher_.depths().size() &&
      request_pool_->room_bytes() < request_pool_->options().limit_bytes / 2) {
    return on_result(std::unexpected(
        Error(ErrorKind::overloaded,
              "all places for sequences are taken (--max-sequences); try again later")));
  }
  sequences_->submit(std::move(request), mark, std::move(refusal), watching(std::move(on_result)));
  note_work();
}

std::size_t Pipeline::waiting() const {
  if (!started_) return 0;
  // What a generator has in the dispatcher are steps of generations that have their places.
  if (generator_ && workload_.decoding.only_generates()) return generator_->counts().waiting;
  return dispatcher_.waiting() + (sequences_ ? sequences_->waiting() : 0) +
         (generator_ ? generator_->counts().waiting : 0);
}

std::optional<GenerationCounts> Pipeline::generation_counts() const {
  return started_ && generator_ ? std::optional(generator_->counts()) : std::nullopt;
}

void Pipeline::check(const Generation& generation) const {
  require_started();
  if (!generator_) {
    fail(ErrorKind::invalid,
         "the model is not a decoder, or generation is off: a decoder takes just input_ids, "
         "past_key_values.* and perhaps attention_mask and position_ids, and gives logits and "
         "present.*");
  }
  generator_->check(generation);
}

void Pipeline::generate(Generation generation, const Request& terms, Generator::Listener listener) {
  generator_->generate(
      std::move(generation), terms,
      [this, listener = std::move(listener)](std::expected<NewToken, Error> event) mutable {
        if (!event && event.error().kind() == ErrorKind::model_changed)
          refuse_from_now(event.error());
        listener(std::move(event));
      });
  note_work();
}

void Pipeline::begin_to_drain() {
  refuse_from_now(stopping_error());
  if (started_ && sequences_) sequences_->close(stopping_error());
}

void Pipeline::fail_all() { dispatcher_.refuse({.error = stopping_error()}); }

void Pipeline::stop() {
  begin_to_drain();
  fail_all();
  supervisor_.stop();
  ticker_ = {};
  job_.end(Job::Ending::orderly);
}

std::optional<Error> Pipeline::loss() const {
  const std::scoped_lock lock(mutex_);
  return loss_;
}

void Pipeline::lose(const Error& error) {
  const bool is_loss = error.kind() != ErrorKind::model_changed;
  if (is_loss) {
    const std::scoped_lock lock(mutex_);
    loss_ = refusal_ = error;
  }
  refuse_from_now(error);
  dispatcher_.refuse({.error = error});
  if (is_loss) on_lost_();
}

void Pipeline::refuse_from_now(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return;
  refusal_ = error;
  if (error.kind() == ErrorKind::model_changed) spdlog::error("{}", error.what());
}

}  // namespace stagepipe
