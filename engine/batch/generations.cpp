#include "engine/batch/generations.h"

#include <algorithm>
#include <random>

#include "base/clock.h"
#include "base/queue.h"

namespace stagepipe {

std::size_t run_generations(Engine& engine, const Generations& generations,
                            const std::stop_token& drain, const std::stop_token& give_up) {
  using Ending = std::pair<std::size_t, std::expected<Generated, Error>>;
  const auto endings = std::make_shared<Queue<Ending>>();
  std::size_t started = 0;
  for (std::size_t ended = 0;; ++ended) {
    for (; started < std::min(generations.count, ended + generations.streams) &&
           !drain.stop_requested();
         ++started) {
      engine.generate(
          generations.prompt(started), {.cancel = give_up},
          [endings, index = started,
           made = Generated{.began_ns = steady_nanoseconds()}](const auto& event) mutable {
            if (!event) {
              endings->push({index, std::unexpected(event.error())});
              return false;
            }
            made.tokens.push_back(event->token);
            made.token_ns.push_back(steady_nanoseconds());
            if (event->finish != Finish::not_yet) endings->push({index, std::move(made)});
            return true;
          });
    }
    if (ended == started) return started;
    if (std::optional<Ending> ending = endings->pop())
      generations.take(ending->first, std::move(ending->second));
  }
}

Generation random_prompt(const Workload& workload, std::size_t length, std::size_t new_tokens,
                         std::uint64_t seed) {
  const std::int64_t vocabulary = workload.decoding.decoder.vocabulary;
  std::mt19937_64 random(seed);
  Generation prompt{.tokens = Tokens(length), .max_tokens = new_tokens, .cache_salt = std::nullopt};
  for (std::int64_t& token : prompt.tokens)
    token = static_cast<std::int64_t>(random() % std::max<std::int64_t>(vocabulary, 2));
  if (const auto& encoder = workload.decoding.decoder.encoder;
      encoder && encoder->takes_features()) {
    prompt.tokens.clear();
    prompt.features = make_value(DataType::fp32, encoder->feature_shape);
    std::ranges::generate(prompt.features.bytes.as<float>(),
                          [&] { return std::generate_canonical<float, 24>(random) - 0.5F; });
  }
  return prompt;
}

}  // namespace stagepipe
