#pragma once

#include <expected>
#include <map>
#include <set>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/error.h"
#include "coordinator/dispatch/rings.h"
#include "coordinator/generation/block_allocator.h"
#include "coordinator/generation/generation.h"

namespace stagepipe {

// Decides which generations run on which replica, and which of their tokens share each microbatch.
// Owns no thread, socket or clock: the same events always give the same actions.
//
// A packed microbatch takes its share of the new tokens that wait, and then prompts' tokens up to a
// budget of cost, so that all take about as long. A plain one is one step of the export's own loop.
class GenerationScheduler {
 public:
  struct Limits {
    bool is_packed = true;
    std::size_t max_context = 2;
    // In one microbatch.
    std::size_t max_rows = 1;
    std::size_t max_tokens = 1;
    // A budget is never less, in tokens at position 0. Products should be at full speed by then,
    // but a stream's gaps grow with it.
    double least_budget = 24;
    double position_cost = 0;  // What each earlier token adds to a token's cost of 1.
    std::optional<std::size_t> rotary_switch;  // See PackedDecoder.
  };

  struct Began {
    GenerationId id{};
    Prompt prompt;
  };
  struct Left {
    GenerationId id{};
    Error error{ErrorKind::cancelled, "the client has left"};
  };
  struct Stepped {
    std::uint64_t microbatch = 0;
    std::expected<Tokens, Error> tokens;  // One for each row with a sampling; -1 if there is none.
  };
  struct Restarted {  // Every cache is gone, and no earlier microbatch counts.
    Rings rings;
  };
  struct Tick {};
  using Event = std::variant<Began, Left, Stepped, Restarted, Tick>;

  struct Row {
    GenerationId id{};
    std::uint64_t incarnation = 0;
    std::size_t past_length = 0;
    std::size_t prompt_length = 0;
    Tokens tokens;
    std::vector<BlockAllocator::BlockId> blocks;
    std::optional<proto::Sampling> sampling;  // If a token is to follow these.
  };
  struct Microbatch {
    std::uint64_t number = 0;
    std::uint64_t epoch = 0;
    std::uint32_t replica = 0;
    std::vector<Row> rows;
  };
  struct Emit {
    GenerationId id{};
    NewToken token;
  };
  struct Fail {
    GenerationId id{};
    Error error;
  };
  struct Release {  // Of a plain generation's caches.
    GenerationId id{};
    std::uint32_t replica = 0;
    std::uint64_t incarnation = 0;
  };
  using Action = std::variant<Microbatch, Emit, Fail, Release>;

  // Nothing runs until the first Restarted.
  explicit GenerationScheduler(const Limits& limits) : limits_(limits) {}

  // Each generation ends in exactly one Fail, or one Emit that finishes it.
  [[nodiscard]] std::vector<Action> handle(Event event, std::int64_t now_ns);
  [[nodiscard]] GenerationCounts counts() const;

 private:
  using Place = std::pair<std::uint64_t, GenerationId>;  // Urgency, then arrival.

  struct Generation {
    GenerationId id{};
    Prompt prompt;  // Its tokens grow, and `max_tokens` counts down.
    std::int64_t arrived_ns = 0;
    std::size_t prompt_length = prompt.tokens.size();
    std::optional<std::int64_t> queue_ns;  // Once it has had a place.
    std::optional<std::uint32_t> replica;  // While it has one.
    BlockAllocator::Table table;
    std::uint64_t incarnation = 0;  // New whenever its caches start afresh.
    std::size_t sent = 0;           // Tokens that are in its caches, or on their way.
    std::size_t stored = 0;
    std::size_t hit_tokens = 0;
    std::size_t cached_tokens = 0;  // The hits that its first token had.
    std::uint64_t turn = 0;    // Not 0 once this incarnation has made a token: when it last did.
    bool is_suspect = false;   // It was in a microbatch that failed, so it goes alone.
    bool was_paused = false;   // For lack of blocks.
    int fruitless_starts = 0;  // Since its last token.

    [[nodiscard]] Place place() const { return {prompt.priority - 1, id}; }  // 0 wraps to last.
    [[nodiscard]] std::size_t unsent() const { return prompt.tokens.size() - sent; }
  };
  using Line = std::map<Place, Generation*>;

  struct Replica {
    std::size_t depth = 1;
    BlockAllocator blocks;
    Line running;
    std::size_t in_flight = 0;
    bool sent_prompt = false;  // Prompts that go alone take turns with new tokens.
  };
  // What a replica's generations could send now.
  struct Work {
    std::vector<Generation*> new_tokens;  // The longest waiting first.
    std::vector<Generation*> prompts;     // By place.
    std::size_t decoding = 0;             // Also those whose token is on its way.
    double prompt_cost = 0;
  };

  void on(Began event);
  void on(const Left& event);
  void on(const Stepped& event);
  void on(const Restarted& event);
  void on(const Tick& /*event*/) {}

  void take_token(Generation& generation, std::int64_t token);
  void recover(Generation& generation, const Error& error, bool was_alone);
  void suspend(Generation& generation);
  void end(Generation& generation, std::optional<Error> error);
  void admit();
  static void reuse_prefix(Generation& generation, Replica& replica);

  [[nodiscard]] Work find_work(const Replica& replica) const;
  [[nodiscard]] std::vector<Row> next_packed(Replica& replica);
  [[nodiscard]] std::vector<Row> next_plain(Replica& replica);
  [[nodiscard]] static Row take_row(Generation& generation, std::size_t count);
  [[nodiscard]] double token_cost(std::size_t position) const;

  Limits limits_;
  Rings rings_;
  bool has_rings_ = false;  // False from the first sign of a restart until its event.
  std::vector<Replica> replicas_;
  std::unordered_map<GenerationId, Generation> generations_;
  Line waiting_;
  std::set<std::pair<std::int64_t, GenerationId>> deadlines_;
  std::map<std::uint64_t, Microbatch> flights_;
  std::int64_t now_ns_ = 0;
  std::uint64_t counter_ = 0;  // For microbatches, incarnations and turns.
  GenerationCounts totals_;
  std::vector<Action> actions_;
};

}  // namespace stagepipe
