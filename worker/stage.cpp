#include "worker/stage.h"

#include <spdlog/spdlog.h>

#include "runtime/system/process_memory.h"
#include "worker/budget.h"

namespace stagepipe {

Stage::Stage(std::uint32_t rank, std::shared_ptr<Pool> pool, std::function<void(bool)> on_computing)
    : name_(fmt::format("rank {}", rank)),
      pool_(std::move(pool)),
      on_computing_(std::move(on_computing)) {
  values_.set_profiling(true);
}

void Stage::start(proto::Load load, Link& out, OnLoaded on_loaded) {
  step_timeout_ = std::chrono::duration<double>(load.step_timeout_seconds());
  budget_bytes_ = load.stage().budget_bytes();
  thread_ = std::jthread([this, &out, load = std::move(load),
                          on_loaded = std::move(on_loaded)](const std::stop_token& stop) mutable {
    std::shared_ptr<ProgramRunner> runner;
    try {
      runner = load_runner(std::move(load), stop);
    } catch (const std::exception& exception) {
      on_loaded(to_error(exception));
      return;
    }
    {
      const std::scoped_lock lock(step_mutex_);
      runner_ = runner;
    }
    on_loaded(std::nullopt);
    serve(*runner, out, stop);
  });
}

std::unique_ptr<ProgramRunner> Stage::load_runner(proto::Load load, const std::stop_token& stop) {
  map_large_allocations();
  pool_->configure(pool_options_for_loading(load));
  auto runner = std::make_unique<ProgramRunner>(
      load.program(), pool_,
      ProgramRunner::Options{.threads = static_cast<int>(load.stage().threads()),
                             .stop = stop,
                             .profiling = load.profiling()});
  load.mutable_program()->mutable_steps()->DeleteSubrange(0, load.program().steps_size());
  trim_heap();
  pool_->configure(pool_options_for_running(load, *pool_));
  return runner;
}

void Stage::serve(ProgramRunner& runner, Link& out, const std::stop_token& stop) {
  while (std::optional<Message> message = inbox_.pop()) {
    if (stop.stop_requested()) return;
    Frame frame = decode_frame(*std::move(message), name_);
    on_computing_(true);
    if (!frame.error) compute(runner, frame, stop);
    on_computing_(false);
    Message result = encode(frame);
    frame.values.clear();
    if (!send_credit_->wait_for_room(total_bytes(result.payload), stop)) return;
    send_credit_->charge(result.payload);
    out.send(std::move(result));
  }
}

void Stage::compute(ProgramRunner& runner, Frame& frame, const std::stop_token& stop) {
  std::unique_lock lock(step_mutex_);
  RunningStep& step = step_.emplace(RunningStep{.stop = std::stop_source(), .start = Clock::now()});
  lock.unlock();
  try {
    const std::stop_callback stop_with_stage(stop, [&] { step.stop.request_stop(); });
    values_.extend(std::exchange(frame.values, {}));
    runner.run(values_, step.stop.get_token());
    frame.values = values_.remove_all();
  } catch (const std::exception& exception) {
    values_.remove_all();
    frame.error = to_error(exception);
    if (frame.error->kind() != ErrorKind::node_failed) trim_heap();
  }
  lock.lock();
  if (frame.error) {
    const bool was_stopped = frame.error->kind() == ErrorKind::timed_out;
    frame.error = (was_stopped ? step.why_stopped.value_or(*frame.error) : *frame.error).at(name_);
    spdlog::debug("microbatch {}: {}", frame.microbatch.to_string(), frame.error->what());
  }
  step_.reset();
}

void Stage::stop_runaway_step() {
  const std::scoped_lock lock(step_mutex_);
  if (!step_ || step_->why_stopped) return;
  if (step_timeout_.count() > 0 && Clock::now() - step_->start > step_timeout_) {
    step_->why_stopped =
        Error(ErrorKind::timed_out,
              fmt::format("the step was stopped at its time-out of {} s (--step-timeout)",
                          step_timeout_.count()));
  } else if (budget_bytes_ > 0 && resident_bytes() > budget_bytes_) {
    step_->why_stopped = Error(ErrorKind::does_not_fit,
                               "the step was stopped as it passed the memory budget; send a "
                               "smaller request, or raise --memory");
  } else {
    return;
  }
  step_->stop.request_stop();
}

std::vector<NodeProfile> Stage::profile() const {
  const std::scoped_lock lock(step_mutex_);
  return runner_ ? runner_->profile() : std::vector<NodeProfile>();
}

void Stage::stop() {
  thread_.request_stop();
  inbox_.close();
  if (thread_.joinable()) thread_.join();
}

}  // namespace stagepipe
