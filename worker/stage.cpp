#include "worker/stage.h"

#include <spdlog/spdlog.h>

#include "base/clock.h"
#include "base/log_context.h"
#include "base/process_memory.h"
#include "base/rush.h"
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

void Stage::start(proto::Load load, WeightSupply& weights, const Neighbours& neighbours,
                  OnLoaded on_loaded) {
  neighbours_ = neighbours;
  earliest_cut_ = load.stage().earliest_cut();
  latest_cut_ = load.stage().latest_cut();
  guard_.set_limits(load.step_timeout_seconds(), load.stage().budget_bytes());
  state_ = std::make_unique<StateStore>(load.state(), pool_);
  looks_ahead_ = load.program().has_device();
  if (load.has_logits()) logits_ = ValueId{load.logits()};
  outputs_.assign_range(load.outputs());
  thread_ = std::jthread([this, &weights, load = std::move(load),
                          on_loaded = std::move(on_loaded)](const std::stop_token& stop) mutable {
    try {
      load_runner(std::move(load), weights, stop);
    } catch (const std::exception& exception) {
      on_loaded(to_error(exception));
      return;
    }
    loaded_ = true;
    on_loaded(std::nullopt);
    serve(stop);
  });
}

void Stage::push(Message frame) { inbox_.push({std::move(frame), steady_nanoseconds()}); }

void Stage::load_runner(proto::Load load, WeightSupply& weights, const std::stop_token& stop) {
  map_large_allocations();
  held_weights_ = weights.provide(*load.mutable_program(), stop);
  pool_->configure(pool_options_for_loading(load));
  ProgramRunner::Options options{.threads = static_cast<int>(load.stage().threads()), .stop = stop};
  if (load.has_draft()) {
    proto::Program& program = *load.mutable_draft()->mutable_program();
    const std::unique_ptr<WeightCache> held = weights.provide(program, stop);
    drafter_ = std::make_unique<Drafter>(load.draft(), pool_, options);
    program.mutable_segments()->DeleteSubrange(0, program.segments_size());
  }
  options.profiling = load.profiling();
  options.exchange = [this](std::uint32_t meeting, std::span<const std::byte> own) {
    return neighbours_.group->exchange(meeting, own, run_stop_);
  };
  runner_ = std::make_unique<ProgramRunner>(load.program(), pool_, options);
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

void Stage::serve(const std::stop_token& stop) {
  const auto take = [&] {
    return inbox_.pop().transform(std::bind_front(&Stage::open_frame, this));
  };
  while (std::optional<Frame> taken = std::exchange(next_, {}).or_else(take)) {
    if (stop.stop_requested()) return;
    watch_for_rush();
    if (looks_ahead_ && !inbox_.is_empty()) next_ = take();
    if (neighbours_.previous != nullptr) neighbours_.previous->send({});
    try {
      work_on(*taken);
    } catch (const DeviceLost& loss) {
      return listener_.on_device_lost(loss, taken->microbatch);
    }
    if (neighbours_.next != nullptr && !pass_on(encode(*std::move(taken)), stop)) return;
  }
}

void Stage::work_on(Frame& frame) {
  proto::Visit& visit = *frame.metadata.mutable_visits()->rbegin();
  visit.set_started_ns(steady_nanoseconds());
  const bool only_ends = frame.metadata.only_ends_sequence();
  const bool is_draft = !frame.metadata.drafts().empty();
  Group* const group = is_draft ? nullptr : neighbours_.group;
  if (group != nullptr) group->next_frame();
  if (!frame.error && !only_ends && (!is_draft || drafter_)) compute(frame);
  if (group != nullptr) {
    if (frame.error) group->give_up(*frame.error);
    visit.set_group_wait_ns(group->waited_nanoseconds());
    group_wait_nanoseconds_ += visit.group_wait_ns();
  }
  if (frame.metadata.has_step() && (frame.error || only_ends)) state_->drop(frame.metadata.step());
  visit.set_finished_ns(steady_nanoseconds());
  busy_nanoseconds_ += visit.finished_ns() - visit.started_ns();
}

// False if it is stopped first.
bool Stage::pass_on(Message result, const std::stop_token& stop) {
  const std::size_t bytes = total_bytes(result.payload);
  sent_bytes_ += bytes + result.header.size();
  if (!send_credit_->wait_for_room(bytes, stop)) return false;
  send_credit_->charge(result.payload);
  if (latest_cut_ > 0) ++backlog_;
  neighbours_.next->send(std::move(result));
  return true;
}

// Where its cut floats, it runs on for as long as the next rank has a frame waiting.
void Stage::run_stretch(proto::FrameMetadata& metadata) {
  std::uint32_t cut = latest_cut_;
  const auto goes_on = [&](std::uint32_t position) {
    if (position < earliest_cut_ || latest_cut_ == 0 || backlog_ > 0) return true;
    cut = position;
    return false;
  };
  runner_->run(values_, run_stop_, {metadata.cut(), goes_on, static_cast<Phase>(metadata.phase())},
               next_ ? next_->values : NumberedValues());
  metadata.set_cut(cut);
  metadata.mutable_visits()->rbegin()->set_cut(cut);
  mean_cut_ = mean_cut_ == 0 ? cut : mean_cut_ + (cut - mean_cut_) / 16;
}

void Stage::run_within_budget(Frame& frame) {
  const HeapShare heap(*pool_);
  try {
    if (frame.metadata.drafts().empty())
      run_stretch(frame.metadata);
    else
      drafter_->guess(frame.metadata, run_stop_);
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
  const bool is_step = static_cast<Phase>(frame.metadata.phase()) == Phase::decoder;
  const bool is_draft = !frame.metadata.drafts().empty();
  listener_.on_computing(true);
  run_stop_ = guard_.begin(frame.microbatch);
  try {
    values_.extend(std::exchange(frame.values, {}));
    if (has_state && is_step) state_->lend(frame.metadata.step(), values_);
    run_within_budget(frame);
    if (has_state && is_step) state_->keep(frame.metadata.step(), values_);
    if (has_state && !is_step) state_->keep_source(frame.metadata.step(), values_);
    if (logits_ && frame.metadata.epoch() > 0 && !is_draft && is_step) {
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
  }
  const std::optional<Error> why_stopped = guard_.end();
  listener_.on_computing(false);
  ++microbatches_;
  if (frame.error) {
    const bool was_stopped = frame.error->kind() == ErrorKind::timed_out;
    frame.error = (was_stopped ? why_stopped.value_or(*frame.error) : *frame.error).at(name_);
    if (neighbours_.group != nullptr && !is_draft && neighbours_.group->failure())
      frame.error = neighbours_.group->failure().value_or(*frame.error);
    // A wrong guess is stopped with most tokens, and leaves nothing behind.
    const bool was_guess =
        frame.metadata.epoch() > 0 && frame.error->kind() == ErrorKind::cancelled;
    if (frame.error->kind() != ErrorKind::node_failed && !was_guess) trim_heap();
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
                         (loaded_ ? runner_->used_cache_bytes() : 0) +
                         (loaded_ && drafter_ ? drafter_->used_cache_bytes() : 0));
  report.set_group_wait_seconds(to_seconds(group_wait_nanoseconds_));
  report.set_mean_cut(mean_cut_);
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
