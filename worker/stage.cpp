#include "worker/stage.h"

#include <spdlog/spdlog.h>

#include "base/clock.h"
#include "base/log_context.h"
#include "base/process_memory.h"
#include "runtime/pooling.h"
#include "runtime/state/sampling.h"
#include "worker/budget.h"
#include "worker/heap_share.h"

namespace stagepipe {

Stage::Stage(std::uint32_t rank, std::shared_ptr<Pool> pool, Listener listener)
    : rank_(rank),
      name_(fmt::format("rank {}", rank)),
      pool_(std::move(pool)),
      listener_(std::move(listener)) {
  values_.set_profiling(true);
}

void Stage::start(proto::Load load, WeightSupply& weights, Link* out, OnLoaded on_loaded) {
  guard_.set_limits(load.step_timeout_seconds(), load.stage().budget_bytes());
  state_ = std::make_unique<StateStore>(load.state(), pool_);
  looks_ahead_ = load.program().has_device();
  if (load.has_logits()) logits_ = ValueId{load.logits()};
  outputs_.assign_range(load.outputs());
  thread_ = std::jthread([this, &weights, out, load = std::move(load),
                          on_loaded = std::move(on_loaded)](const std::stop_token& stop) mutable {
    try {
      load_runner(std::move(load), weights, stop);
    } catch (const std::exception& exception) {
      on_loaded(to_error(exception));
      return;
    }
    loaded_ = true;
    on_loaded(std::nullopt);
    if (out != nullptr) serve(*out, stop);
  });
}

void Stage::push(Message frame) { inbox_.push({std::move(frame), steady_nanoseconds()}); }

void Stage::load_runner(proto::Load load, WeightSupply& weights, const std::stop_token& stop) {
  map_large_allocations();
  held_weights_ = weights.provide(*load.mutable_program(), stop);
  pool_->configure(pool_options_for_loading(load));
  runner_ = std::make_unique<ProgramRunner>(
      load.program(), pool_,
      ProgramRunner::Options{.threads = static_cast<int>(load.stage().threads()),
                             .stop = stop,
                             .profiling = load.profiling()});
  load.mutable_program()->mutable_segments()->DeleteSubrange(0, load.program().segments_size());
  if (!load.program().has_device()) held_weights_.reset();
  trim_heap();
  release_code_of("/libonnxruntime.so");  // Most of what loading has touched is never run again.
  pool_->configure(pool_options_for_running(load, *pool_));
}

Frame Stage::open_frame(Arrival arrival) const {
  Frame frame = decode_frame(std::move(arrival.frame), name_);
  proto::Visit& visit = *frame.metadata.add_visits();
  visit.set_rank(rank_);
  visit.set_arrived_ns(arrival.nanoseconds);
  return frame;
}

void Stage::serve(Link& out, const std::stop_token& stop) {
  const auto take = [&] {
    return inbox_.pop().transform(std::bind_front(&Stage::open_frame, this));
  };
  while (std::optional<Frame> taken = std::exchange(next_, {}).or_else(take)) {
    if (stop.stop_requested()) return;
    if (looks_ahead_ && !inbox_.is_empty()) next_ = take();
    Frame& frame = *taken;
    proto::Visit& visit = *frame.metadata.mutable_visits()->rbegin();
    visit.set_started_ns(steady_nanoseconds());
    const bool only_ends = frame.metadata.only_ends_sequence();
    try {
      if (!frame.error && !only_ends) compute(frame);
    } catch (const DeviceLost& loss) {
      return listener_.on_device_lost(loss, frame.microbatch);
    }
    if (frame.metadata.has_step() && (frame.error || only_ends))
      state_->drop(frame.metadata.step());
    visit.set_finished_ns(steady_nanoseconds());
    busy_nanoseconds_ += visit.finished_ns() - visit.started_ns();

    Message result = encode(std::move(frame));
    const std::size_t bytes = total_bytes(result.payload);
    sent_bytes_ += bytes + result.header.size();
    if (!send_credit_->wait_for_room(bytes, stop)) return;
    send_credit_->charge(result.payload);
    out.send(std::move(result));
  }
}

void Stage::run_within_budget(const std::stop_token& stop) {
  const HeapShare heap(*pool_);
  try {
    runner_->run(values_, stop, {}, next_ ? next_->values : NumberedValues());
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& exception) {
    if (!heap.was_refused()) throw;
    const std::string_view what = exception.what();
    fail(ErrorKind::does_not_fit,
         "{} needs more working memory than the memory budget has room for; send a smaller "
         "request, or raise --memory",
         what.starts_with("node ") ? what.substr(0, what.rfind(" failed: ")) : "a step");
  }
}

void Stage::keep_only(ValueId id, const std::function<Value(const Value&)>& reduce) {
  Value result = reduce(values_.remove(id).value_or(Value()));
  values_.remove_all();
  values_.insert(id, std::move(result));
}

void Stage::compute(Frame& frame) {
  const LogContext context(frame.microbatch, rank_);
  const bool has_state = frame.metadata.has_step();
  listener_.on_computing(true);
  const std::stop_token stop = guard_.begin(frame.microbatch);
  try {
    values_.extend(std::exchange(frame.values, {}));
    if (has_state) state_->lend(frame.metadata.step(), values_);
    run_within_budget(stop);
    if (has_state) state_->keep(frame.metadata.step(), values_);
    if (logits_ && frame.metadata.epoch() > 0) {
      keep_only(*logits_,
                [&](const Value& logits) { return pick_tokens(logits, frame.metadata, *pool_); });
    } else if (frame.metadata.has_pooling() && !outputs_.empty()) {
      const proto::Pooling& pooling = frame.metadata.pooling();
      keep_only(ValueId{outputs_.at(pooling.output())},
                [&](const Value& rows) { return pool_texts(rows, pooling, *pool_); });
    }
    frame.values = values_.remove_all();
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& exception) {
    values_.remove_all();
    frame.error = to_error(exception);
    if (frame.error->kind() != ErrorKind::node_failed) trim_heap();
  }
  const std::optional<Error> why_stopped = guard_.end();
  listener_.on_computing(false);
  ++microbatches_;
  if (frame.error) {
    const bool was_stopped = frame.error->kind() == ErrorKind::timed_out;
    frame.error = (was_stopped ? why_stopped.value_or(*frame.error) : *frame.error).at(name_);
  }
  spdlog::debug("{}", frame.error ? frame.error->what() : "computed");
}

std::vector<ProgramRunner::SegmentProfile> Stage::profile() const {
  return loaded_ ? runner_->profile() : std::vector<ProgramRunner::SegmentProfile>();
}

void Stage::fill_in(proto::RankReport& report) const {
  report.mutable_value_map()->set_current_bytes(values_.current_bytes());
  report.mutable_value_map()->set_peak_bytes(values_.peak_bytes());
  report.set_state_bytes((state_ ? state_->bytes() : 0) +
                         (loaded_ ? runner_->used_cache_bytes() : 0));
  report.set_sequences(state_ ? state_->sequence_count() : 0);
  report.set_busy_seconds(to_seconds(busy_nanoseconds_));
  report.set_microbatches(microbatches_);
  report.set_sent_bytes(sent_bytes_);
}

void Stage::stop() {
  thread_.request_stop();
  guard_.abandon_all();
  inbox_.close();
  if (thread_.joinable()) thread_.join();
}

}  // namespace stagepipe
