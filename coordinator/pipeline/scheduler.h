#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <variant>
#include <vector>

#include "runtime/correlation_id.h"
#include "runtime/error.h"

namespace stagepipe {

enum class RequestId : std::uint64_t {};

// Decides which requests enter the ring, and when. Each gets exactly one Reply.
// Owns no thread, socket or clock: the same events always give the same actions.
class Scheduler {
 public:
  struct Limits {
    std::size_t window = 1;          // Microbatches in the ring. Past it, requests wait their turn.
    std::size_t max_waiting = 1024;  // Past it, new requests are refused as `unavailable`.
  };

  struct Submitted {
    RequestId request{};
  };
  struct Finished {
    CorrelationId microbatch;
    std::optional<Error> error;
  };
  struct PipelineLost {  // Fails every request, now and from now on.
    Error error;
  };
  using Event = std::variant<Submitted, Finished, PipelineLost>;

  struct Dispatch {
    RequestId request{};
    CorrelationId microbatch;  // Never used before.
  };
  struct Reply {
    RequestId request{};
    std::optional<Error> error;  // If none, the answer is the result that has just finished.
  };
  using Action = std::variant<Dispatch, Reply>;

  explicit Scheduler(const Limits& limits) : limits_(limits) {}

  [[nodiscard]] std::vector<Action> handle(const Event& event);

 private:
  void on(const Submitted& event, std::vector<Action>& actions);
  void on(const Finished& event, std::vector<Action>& actions);
  void on(const PipelineLost& event, std::vector<Action>& actions);
  void dispatch_from(std::deque<RequestId>& queue, std::vector<Action>& actions);

  Limits limits_;
  std::deque<RequestId> waiting_;
  std::unordered_map<CorrelationId, RequestId> in_ring_;
  // A microbatch that was refused memory may only have been crowded out by its neighbours, so it
  // gets one more try with the ring to itself.
  std::deque<RequestId> to_run_alone_;
  bool running_alone_ = false;
  std::uint64_t microbatch_count_ = 0;
  std::optional<Error> lost_;
};

}  // namespace stagepipe
