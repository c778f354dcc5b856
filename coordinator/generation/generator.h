#pragma once

#include <atomic>
#include <deque>
#include <expected>
#include <functional>
#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "base/task_thread.h"
#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/generation/generation_scheduler.h"
#include "coordinator/generation/steering.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// Carries out the GenerationScheduler's decisions, on a thread of its own. Thread-safe.
class Generator {
 public:
  // Gets each token; last, one that finishes or an error. It must not block.
  using Listener = std::move_only_function<void(std::expected<NewToken, Error>)>;

  // It must outlive the dispatcher's last `attach`. `signature` is the graph's own.
  Generator(Dispatcher& dispatcher, Signature signature, Decoding decoding,
            std::size_t max_context);
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // Throws `invalid` for an unfit prompt, and for a setting out of range.
  void check(const Generation& generation) const;
  // Of `terms`, the priority, the deadline and `client_left` count.
  void generate(Generation generation, const Request& terms, Listener listener);
  // Runs a short generation on each replica, so that no client pays for their first page faults.
  // Blocks, and returns the first error.
  [[nodiscard]] std::optional<Error> warm_up();
  // Call it often.
  void tick();
  // But for the warm-up's.
  [[nodiscard]] GenerationCounts counts() const;

 private:
  struct Client {
    std::stop_token left;
    Listener listener;
    Steering steering;
    std::deque<std::vector<Logprob>> logprobs;  // Of the tokens that have just come.
    Value source;
    Value encoded;  // Between the encoder's phase and the next.
    // While a mask is made apart. Set as that work begins, or by a failure that comes first.
    std::shared_ptr<std::atomic_flag> mask_claim;
    std::optional<Error> failure;  // It waits until its filter is no longer in use.
  };

  void handle(GenerationScheduler::Event event);
  void steer(GenerationId id, const std::function<void(Steering&)>& change);
  void end(GenerationId id, Error error);
  void make_mask_apart(GenerationId id);
  void take_mask(GenerationId id, std::expected<Steering::Mask, Error> mask);
  void send(GenerationScheduler::Microbatch microbatch);
  void take(const GenerationScheduler::Microbatch& microbatch, const Result& result);
  void keep_logprobs(const GenerationScheduler::Microbatch& microbatch, const Answer& answer);

  Dispatcher& dispatcher_;
  Signature signature_;
  Decoding decoding_;
  std::size_t max_context_;

  mutable std::mutex mutex_;  // For the next three.
  GenerationCounts counts_;
  std::size_t posted_ = 0;  // Generations that the scheduler has not seen yet.
  GenerationCounts warm_up_counts_;

  // For `thread_` alone.
  GenerationScheduler scheduler_;
  std::unordered_map<GenerationId, Client> clients_;
  std::unordered_map<std::uint64_t, RequestId> requests_;  // Of the microbatches in flight.
  std::vector<GenerationScheduler::Event> of_filters_;     // To be handled next.
  std::uint64_t generation_count_ = 0;
  TaskThread mask_thread_;  // For slow filters.
  TaskThread thread_;
};

}  // namespace stagepipe
