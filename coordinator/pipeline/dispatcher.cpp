#include "coordinator/pipeline/dispatcher.h"

#include "runtime/link/frame.h"
#include "runtime/link/intake.h"

namespace stagepipe {
namespace {

// Results that callers have not taken yet. Past it, further results wait on rank 0.
constexpr std::size_t max_held_result_bytes = 1_GiB;

}  // namespace

Dispatcher::Dispatcher(std::unique_ptr<Link> frames, const Scheduler::Limits& limits)
    : scheduler_(limits), frames_(std::move(frames)) {
  const auto intake = std::make_shared<Intake>(std::make_shared<Pool>());
  intake->credit().set_limits({.bytes = max_held_result_bytes});
  frames_->start({.intake = intake,
                  .on_message =
                      [this](Message message) {
                        Frame frame = decode_frame(std::move(message), "the coordinator");
                        handle(Scheduler::Finished{frame.microbatch, frame.error},
                               std::move(frame.values));
                      },
                  .on_close = [] {}});  // The control link closes with it, and tells more.
}

void Dispatcher::submit(NumberedValues inputs, OnResult on_result) {
  std::unique_lock lock(mutex_);
  const RequestId request{++submitted_count_};
  requests_.emplace(request, Request{std::move(inputs), std::move(on_result)});
  lock.unlock();
  handle(Scheduler::Submitted{request});
}

void Dispatcher::fail_all(const Error& error) { handle(Scheduler::PipelineLost{error}); }

void Dispatcher::wait_until_idle() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return answered_count_ == submitted_count_; });
}

void Dispatcher::handle(const Scheduler::Event& event, NumberedValues outputs) {
  std::vector<std::pair<OnResult, Result>> replies;
  std::unique_lock lock(mutex_);
  for (const Scheduler::Action& action : scheduler_.handle(event)) {
    if (const auto* dispatch = std::get_if<Scheduler::Dispatch>(&action)) {
      frames_->send(encode(Frame{dispatch->microbatch, requests_.at(dispatch->request).inputs}));
      continue;
    }
    const auto& [request, error] = std::get<Scheduler::Reply>(action);
    replies.emplace_back(
        std::move(requests_.extract(request).mapped().on_result),
        error ? Result(std::unexpect, *error) : Result(std::exchange(outputs, {})));
  }
  if (replies.empty()) return;
  lock.unlock();
  for (auto& [on_result, result] : replies) on_result(std::move(result));
  lock.lock();
  answered_count_ += replies.size();
  idle_.notify_all();
}

}  // namespace stagepipe
