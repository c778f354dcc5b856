#pragma once

#include <expected>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "proto/frame.pb.h"
#include "base/error.h"

namespace stagepipe {

enum class GenerationId : std::uint64_t {};
using Tokens = std::vector<std::int64_t>;

struct Prompt {
  Tokens tokens;
  std::size_t max_tokens = 1;
  proto::Sampling sampling;
  Tokens stop_tokens;
};

// Decides which tokens of which generations share each microbatch. A long prompt goes in chunks,
// and short ones share one; after that a generation is one row of a group, and there is a group for
// each stage. Owns no thread, socket or clock.
class GenerationScheduler {
 public:
  struct Limits {
    std::size_t max_sequences = 1;  // On each replica. Past it, new generations wait.
    std::size_t max_waiting = 1;    // Past it, they are refused as `unavailable`.
    std::size_t max_context = 2;
    std::size_t max_rows = 1;
    std::size_t chunk_tokens = 1;
    bool can_pad = true;           // If not, only rows of equal length share a microbatch.
    bool whole_prompts = false;    // Its answers depend on how tokens are grouped.
    bool can_pad_prompts = false;  // If not, each prompt has microbatches of its own.
  };

  struct Began {
    GenerationId id{};
    Prompt prompt;
  };
  struct Left {
    GenerationId id{};
  };
  struct Stepped {
    std::uint64_t step = 0;
    std::expected<Tokens, Error> tokens;  // One for each row.
  };
  struct Reshaped {
    std::vector<std::size_t> depths;
  };
  using Event = std::variant<Began, Left, Stepped, Reshaped>;

  struct Row {
    GenerationId id{};
    std::uint64_t incarnation = 0;
    std::size_t past_length = 0;
    Tokens tokens;
    std::optional<proto::Sampling> sampling;  // If a token is to follow these.
  };
  struct Microbatch {
    std::uint64_t number = 0;
    std::uint32_t replica = 0;
    std::vector<Row> rows;  // They differ in their number of tokens only if none has a past.

    [[nodiscard]] std::size_t width() const;  // The most tokens in a row.
  };
  enum class Finish : std::uint8_t { not_yet, length, stop };
  struct Emit {
    GenerationId id{};
    std::int64_t token = 0;
    Finish finish = Finish::not_yet;
  };
  struct Fail {
    GenerationId id{};
    Error error;
  };
  struct Release {
    GenerationId id{};
    std::uint32_t replica = 0;
    std::uint64_t incarnation = 0;
  };
  using Action = std::variant<Microbatch, Emit, Fail, Release>;

  explicit GenerationScheduler(const Limits& limits) : limits_(limits) {}

  // Each generation ends in exactly one Fail, or one Emit that finishes it.
  [[nodiscard]] std::vector<Action> handle(Event event);

 private:
  struct Generation {
    Prompt prompt;  // Its tokens grow, and `max_tokens` counts down.
    std::uint32_t replica = 0;
    std::uint64_t incarnation = 0;
    std::size_t fed = 0;       // Tokens that have been sent.
    bool is_decoding = false;  // Its prompt is in its caches.
    std::uint64_t ready_since = 0;
    int fruitless_rebuilds = 0;
    std::size_t prompt_length = prompt.tokens.size();
  };
  struct Flight {
    Microbatch step;
    bool is_prompt = false;
  };

  void on(Began event);
  void on(const Left& event);
  void on(const Stepped& event);
  void on(Reshaped event) { depths_ = std::move(event.depths); }

  void take_token(GenerationId id, std::int64_t token);
  void recover(GenerationId id, const Error& error, bool was_alone);
  void end(GenerationId id);
  void admit();
  void send_prompts(std::uint32_t replica);
  bool send_short_prompts(std::uint32_t replica, std::vector<GenerationId> ids);
  void send_groups(std::uint32_t replica);
  Row take_row(GenerationId id, std::size_t max_tokens);
  void send(std::uint32_t replica, std::vector<Row> rows, bool is_prompt);
  [[nodiscard]] std::vector<GenerationId> running_on(std::uint32_t replica) const;
  [[nodiscard]] std::size_t prompt_work_in_flight(std::uint32_t replica) const;
  [[nodiscard]] std::size_t in_flight(std::uint32_t replica, bool is_prompt) const;
  [[nodiscard]] bool may_share_prompt(GenerationId id) const;

  Limits limits_;
  std::vector<std::size_t> depths_{1};
  std::map<GenerationId, Generation> running_;
  std::map<GenerationId, Prompt> waiting_;
  std::map<std::uint64_t, Flight> flights_;
  std::uint64_t counter_ = 0;  // For steps, incarnations and turns.
  std::vector<Action> actions_;
};

}  // namespace stagepipe
