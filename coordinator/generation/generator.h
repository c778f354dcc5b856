#pragma once

#include <expected>
#include <functional>
#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "base/serial.h"
#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/generation/generation_scheduler.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// Carries out the GenerationScheduler's decisions. Thread-safe.
class Generator {
 public:
  // Gets each token, on any thread; last, one that finishes or an error. It must not block.
  using Listener = std::move_only_function<void(std::expected<NewToken, Error>)>;

  // It must outlive the dispatcher's last `attach`. `signature` is the graph's own.
  Generator(Dispatcher& dispatcher, Signature signature, Decoding decoding, std::size_t max_context,
            std::size_t max_waiting);

  // Throws `invalid` for a prompt that is empty, too long, or holds an unknown token.
  void check(const Prompt& prompt) const;
  void generate(Prompt prompt, std::stop_token client_left, Listener listener);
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
  };

  void handle(GenerationScheduler::Event event);
  void send(const GenerationScheduler::Microbatch& microbatch);

  Dispatcher& dispatcher_;
  Signature signature_;
  Decoding decoding_;
  std::size_t max_context_;

  mutable std::mutex mutex_;  // For the next two.
  GenerationCounts counts_;
  std::uint64_t warm_up_tokens_ = 0;

  Serial serial_;  // For all below.
  GenerationScheduler scheduler_;
  std::unordered_map<GenerationId, Client> clients_;
  std::uint64_t generation_count_ = 0;
};

}  // namespace stagepipe
