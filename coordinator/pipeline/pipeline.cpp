#include "coordinator/pipeline/pipeline.h"

#include <spdlog/spdlog.h>

#include "base/clock.h"
#include "coordinator/dispatch/row_check.h"

namespace stagepipe {
namespace {

Error loading_error() { return {ErrorKind::unavailable, "the model is still loading"}; }
Error stopping_error() { return {ErrorKind::unavailable, "stagepipe is stopping"}; }

}  // namespace

Pipeline::Pipeline(Job& job, Options options, std::function<void()> on_lost)
    : job_(job),
      options_(std::move(options)),
      on_lost_(std::move(on_lost)),
      activity_(options_.max_traced_visits),
      dispatcher_(options_.max_queued_requests, request_pool_, activity_),
      supervisor_(
          job, options_, dispatcher_, activity_,
          {.on_fatal = [this](const Error& error) { lose(error); },
           .may_restart =
               [this] { return started_ && (!sequences_ || sequences_->live_count() == 0); }}) {
  request_pool_->configure({.limit_bytes = options_.max_queued_bytes});
}

void Pipeline::start(const std::stop_token& stop) {
  Deployment first = supervisor_.start(stop);
  signature_ = std::move(first.signature);
  workload_ = std::move(first.workload);
  if (first.queue_bytes)
    request_pool_->configure({.limit_bytes = *first.queue_bytes,
                              .max_idle_bytes = job_.shares_process() ? 4_MiB : 64_MiB});
  {
    const std::stop_callback interrupt(stop, [&] { dispatcher_.refuse(stopping_error(), true); });
    if (workload_.max_batch > 0)
      check_rows_are_independent(dispatcher_, signature_, workload_.request_shapes,
                                 workload_.max_batch);
    if (workload_.kind == ModelKind::decoder) start_generator();
  }
  if (workload_.kind == ModelKind::stateful) {
    sequences_ = std::make_unique<Sequences>(
        dispatcher_,
        SequenceTable::Limits{workload_.capacity.max_sequences, options_.max_queued_requests,
                              to_nanoseconds(options_.sequence_timeout_seconds)});
  }
  activity_.clear();
  ticker_ = std::jthread([this](const std::stop_token& over) {
    for (; !over.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(25))) {
      dispatcher_.tick();
      if (sequences_) sequences_->tick();
      if (generator_) generator_->tick();
    }
  });
  started_ = true;
}

void Pipeline::start_generator() {
  const Decoding& decoding = workload_.decoding;
  generator_ =
      std::make_unique<Generator>(dispatcher_, signature_, decoding, workload_.capacity.max_context,
                                  options_.max_queued_requests);
  if (decoding.is_packed) signature_ = decoding.exported;
  const std::optional<Error> error = generator_->warm_up();
  if (!error) return;
  // Other tokens may fare better, and each request gets its own error.
  if (error->kind() != ErrorKind::node_failed && error->kind() != ErrorKind::invalid)
    throw Error(*error);
  spdlog::warn("a trial generation failed: {}", error->what());
}

std::optional<Error> Pipeline::own_refusal() const {
  const std::scoped_lock lock(mutex_);
  if (refusal_ || !started_) return refusal_.value_or(loading_error());
  return std::nullopt;
}

std::optional<Error> Pipeline::why_refused() const {
  return own_refusal().or_else([&] { return dispatcher_.outage(); });
}

std::optional<Error> Pipeline::why_not_ready() const {
  return why_refused().or_else([&] { return supervisor_.why_not_ready(); });
}

std::optional<Error> Pipeline::why_no_room() const {
  // The next step of a live sequence is never refused, and only its body says which it is.
  if (started_ && sequences_) return why_refused();
  return own_refusal().or_else([&] { return dispatcher_.refusal(); });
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

proto::Status Pipeline::status() const {
  proto::Status status = supervisor_.status();
  const std::scoped_lock lock(mutex_);
  if (!started_) status.set_state("loading");
  if (refusal_) {
    status.set_state(loss_ || refusal_->kind() == ErrorKind::model_changed ? "failed" : "stopping");
    status.set_reason(refusal_->what());
  }
  return status;
}

std::size_t Pipeline::capacity() const {
  return (dispatcher_.window() + 2) * std::max<std::size_t>(workload_.max_batch, 1);
}

std::optional<Error> Pipeline::sequence_refusal(const SequenceMark& mark) const {
  if (!started_ || !sequences_) return std::nullopt;
  if (!mark.id.is_set()) {
    return Error(ErrorKind::invalid,
                 "this model keeps state, so each request needs parameters.sequence_id, and the "
                 "first one sequence_start");
  }
  // Sequences that wait for a place must leave room for the steps of those that have one.
  if (mark.start &&
      sequences_->live_count() >= workload_.capacity.max_sequences * dispatcher_.depths().size() &&
      request_pool_->room_bytes() < request_pool_->options().limit_bytes / 2) {
    return Error(ErrorKind::unavailable,
                 "all places for sequences are taken (--max-sequences); try again later");
  }
  return std::nullopt;
}

void Pipeline::submit(Request request, const SequenceMark& mark, OnResult on_result) {
  if (const auto refusal = sequence_refusal(mark).or_else([&] { return open_one(); }))
    return on_result(std::unexpected(*refusal));
  auto finish = [this, on_result = std::move(on_result)](Result result) mutable {
    const std::optional<Error> error = result ? std::nullopt : std::optional(result.error());
    if (error && error->kind() == ErrorKind::model_changed) refuse_from_now(*error);
    on_result(std::move(result));
    close_one();
  };
  if (sequences_) return sequences_->submit(std::move(request), mark, std::move(finish));
  request.may_merge = request.inputs.size() == signature_.inputs.size();  // It overrides no weight.
  dispatcher_.submit(std::move(request), std::move(finish));
}

void Pipeline::check_takes_tensors() const {
  if (!workload().decoding.is_packed) return;
  fail(ErrorKind::invalid,
       "this decoder runs packed, with its caches on the ranks, so it only generates; for requests "
       "with whole caches, start it with --decoding plain");
}

std::size_t Pipeline::waiting() const {
  return dispatcher_.waiting() + (started_ && sequences_ ? sequences_->waiting() : 0) +
         generation_counts().value_or(GenerationCounts()).waiting;
}

std::optional<GenerationCounts> Pipeline::generation_counts() const {
  return started_ && generator_ ? std::optional(generator_->counts()) : std::nullopt;
}

void Pipeline::check_prompt(const Prompt& prompt) const {
  require_started();
  if (!generator_) {
    fail(ErrorKind::invalid,
         "the model is not a decoder, or generation is off: a decoder takes just input_ids, "
         "past_key_values.* and perhaps attention_mask and position_ids, and gives logits and "
         "present.*");
  }
  generator_->check(prompt);
}

void Pipeline::generate(Prompt prompt, std::stop_token client_left, Generator::Listener listener) {
  if (const std::optional<Error> refusal = open_one()) return listener(std::unexpected(*refusal));
  if (!options_.shares_prefixes) prompt.cache_salt.reset();
  generator_->generate(std::move(prompt), std::move(client_left),
                       [this, listener = std::move(listener)](const auto& event) mutable {
                         if (!event && event.error().kind() == ErrorKind::model_changed)
                           refuse_from_now(event.error());
                         listener(event);
                         if (!event || event->finish != Finish::not_yet) close_one();
                       });
}

std::optional<Error> Pipeline::open_one() {
  const std::scoped_lock lock(mutex_);
  if (refusal_ || !started_) return refusal_.value_or(loading_error());
  ++open_count_;
  return std::nullopt;
}

void Pipeline::close_one() {
  const std::scoped_lock lock(mutex_);
  if (--open_count_ == 0) idle_.notify_all();
}

void Pipeline::drain(const std::stop_token& give_up) {
  refuse_from_now(stopping_error());
  if (sequences_) sequences_->close(stopping_error());
  const std::stop_callback fail_the_rest(give_up,
                                         [&] { dispatcher_.refuse(stopping_error(), true); });
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return open_count_ == 0; });
}

void Pipeline::stop() {
  std::stop_source at_once;
  at_once.request_stop();
  drain(at_once.get_token());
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
  dispatcher_.refuse(error, true);
  if (is_loss) on_lost_();
}

void Pipeline::refuse_from_now(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return;
  refusal_ = error;
  if (error.kind() == ErrorKind::model_changed) spdlog::error("{}", error.what());
}

}  // namespace stagepipe
