#pragma once

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/generation/generation_scheduler.h"
#include "base/serial.h"

namespace stagepipe {

// Carries out the GenerationScheduler's decisions. Thread-safe.
class Generator {
 public:
  // Gets each token, on any thread; last, one that finishes or an error. It must not block.
  using Listener = std::move_only_function<void(std::expected<GenerationScheduler::Emit, Error>)>;

  // A `vocabulary` below 0 is unknown.
  Generator(Dispatcher& dispatcher, const Signature& signature, std::int64_t vocabulary,
            const GenerationScheduler::Limits& limits);

  // Throws `invalid` for a prompt that is empty, too long, or holds an unknown token.
  void check(const Prompt& prompt) const;

  void generate(Prompt prompt, std::stop_token client_left, Listener listener);

  // Call it often.
  void tick();

 private:
  struct Client {
    std::stop_token left;
    Listener listener;
  };

  void handle(GenerationScheduler::Event event);
  void send(const GenerationScheduler::Microbatch& step);

  Dispatcher& dispatcher_;
  const Signature& signature_;
  std::int64_t vocabulary_;
  std::size_t max_context_;
  Serial serial_;  // For all below.
  GenerationScheduler scheduler_;
  std::unordered_map<GenerationId, Client> clients_;
  std::uint64_t generation_count_ = 0;
};

}  // namespace stagepipe
