#pragma once

#include <condition_variable>
#include <expected>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "coordinator/pipeline/scheduler.h"
#include "runtime/link/link.h"
#include "runtime/value/value.h"

namespace stagepipe {

// Carries out the Scheduler's decisions on the frames link to rank 0. Thread-safe.
class Dispatcher {
 public:
  using Result = std::expected<NumberedValues, Error>;
  using OnResult = std::move_only_function<void(Result)>;

  Dispatcher(std::unique_ptr<Link> frames, const Scheduler::Limits& limits);

  // `on_result` runs exactly once, on any thread, perhaps before this returns. It must not block.
  void submit(NumberedValues inputs, OnResult on_result);

  // Answers every request with `error`, now and from now on.
  void fail_all(const Error& error);

  // Blocks until every request so far has been answered.
  void wait_until_idle();

 private:
  struct Request {
    NumberedValues inputs;  // Kept until the reply, in case it has to run again.
    OnResult on_result;
  };

  void handle(const Scheduler::Event& event, NumberedValues outputs = {});

  std::mutex mutex_;
  std::condition_variable idle_;
  Scheduler scheduler_;
  std::unordered_map<RequestId, Request> requests_;
  std::uint64_t submitted_count_ = 0;
  std::uint64_t answered_count_ = 0;
  std::unique_ptr<Link> frames_;
};

}  // namespace stagepipe
