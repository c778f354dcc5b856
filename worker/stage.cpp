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
  thread_ = std::jthread([this, &out, load = std::move(load),
                          on_loaded = std::move(on_loaded)](const std::stop_token& stop) mutable {
    std::unique_ptr<Session> session;
    try {
      session = load_session(std::move(load), stop);
    } catch (const std::exception& exception) {
      on_loaded(to_error(exception));
      return;
    }
    on_loaded(std::nullopt);
    serve(*session, out, stop);
  });
}

std::unique_ptr<Session> Stage::load_session(proto::Load load, const std::stop_token& stop) {
  map_large_allocations();
  pool_->configure(pool_options_for_loading(load));
  auto session = std::make_unique<Session>(
      load.program(), pool_,
      Session::Options{.threads = static_cast<int>(load.stage().threads()), .stop = stop});
  load.mutable_program()->mutable_steps()->DeleteSubrange(0, load.program().steps_size());
  trim_heap();
  pool_->configure(pool_options_for_running(load, *pool_));
  return session;
}

void Stage::serve(Session& session, Link& out, const std::stop_token& stop) {
  while (std::optional<Message> message = inbox_.pop()) {
    if (stop.stop_requested() || !send_credit_->wait_for_room(0, stop)) return;
    Frame frame = decode_frame(*std::move(message), name_);
    on_computing_(true);
    if (!frame.error) compute(session, frame, stop);
    on_computing_(false);
    Message result = encode(frame);
    frame.values.clear();
    send_credit_->charge(result.payload);
    out.send(std::move(result));
  }
}

void Stage::compute(Session& session, Frame& frame, const std::stop_token& stop) {
  std::stop_source step_stop;
  const std::stop_callback stop_with_stage(stop, [&] { step_stop.request_stop(); });
  {
    const std::scoped_lock lock(step_mutex_);
    step_stop_ = step_stop;
    step_start_ = Clock::now();
  }
  try {
    values_.extend(std::exchange(frame.values, {}));
    session.run(values_, step_stop.get_token());
    frame.values = values_.remove_all();
  } catch (const std::exception& exception) {
    values_.remove_all();
    Error error = to_error(exception);
    if (error.kind() == ErrorKind::timed_out) {
      error = Error(error.kind(),
                    fmt::format("the step was stopped at its time-out of {} s (--step-timeout)",
                                step_timeout_.count()));
    }
    frame.error = error.at(name_);
    spdlog::debug("microbatch {}: {}", frame.microbatch.to_string(), frame.error->what());
  }
}

void Stage::stop_overdue_step() {
  const std::scoped_lock lock(step_mutex_);
  if (step_timeout_.count() > 0 && Clock::now() - step_start_ > step_timeout_)
    step_stop_.request_stop();
}

void Stage::stop() {
  thread_.request_stop();
  inbox_.close();
  if (thread_.joinable()) thread_.join();
}

}  // namespace stagepipe
