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
#include "coordinator/generation/guesses.h"
#include "coordinator/generation/step_times.h"
#include "partitioner/planning/workload.h"

namespace stagepipe {

// Decides which generations run on which replica, and which of their tokens share each microbatch.
// Owns no thread, socket or clock: the same events always give the same actions.
//
// A packed microbatch takes its share of the new tokens that wait, and then prompts' tokens up to a
// budget of cost, so that all take about as long. A plain one is one step of the export's own loop.
//
// With a drafter, guesses follow a generation's last token, in its microbatch and in further ones
// that fill idle stages. Each position is sampled as it would be without them, and counts only if
// all before it were right. speculation.cpp has those decisions.
//
// An encoder-decoder's source goes round alone, and its result once more, before any of its tokens.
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
    Speculation speculation;
    std::int64_t vocabulary = 0;
    CacheNeeds needs;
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
    std::expected<Tokens, Error> tokens;  // One for each sampling; -1 if there is none.
    std::int64_t busy_ns = 0;             // On all stages together.
  };
  struct Drafted {
    std::uint64_t microbatch = 0;
    std::vector<proto::Draft> drafts;  // One for each row; none if it failed.
    std::int64_t busy_ns = 0;
  };
  struct Restarted {  // Every cache is gone, and no earlier microbatch counts.
    Rings rings;
  };
  // Its filter is slow. From its next token on, it takes no guesses, and waits for a Masked after
  // each token, while the others go on.
  struct Slowed {
    GenerationId id{};
  };
  struct Masked {
    GenerationId id{};
    bool is_still_slow = true;
  };
  struct Tick {};
  using Event = std::variant<Began, Left, Stepped, Drafted, Restarted, Slowed, Masked, Tick>;

  struct Row {
    GenerationId id{};
    std::uint64_t incarnation = 0;
    std::size_t past_length = 0;
    std::size_t prompt_length = 0;
    Tokens tokens;
    std::vector<BlockAllocator::BlockId> blocks;
    std::vector<proto::Sampling> samplings;  // For the tokens that follow its last so many.
    Tokens guesses;  // All from the generation's last real token to the end of this row.
    // For the draft model: see proto::Draft.
    std::size_t max_guesses = 0;
    double least_confidence = 0;
    OtherPlaces places;
  };
  struct Microbatch {
    std::uint64_t number = 0;
    std::uint64_t epoch = 0;
    std::uint32_t replica = 0;
    std::vector<Row> rows;
    bool is_draft = false;
    Phase phase = Phase::decoder;
  };
  struct Skip {  // It has only wrong guesses, or ended generations. Its event no longer counts.
    std::uint64_t microbatch = 0;
  };
  struct Emit {
    GenerationId id{};
    NewToken token;
    bool awaits_mask = false;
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
  using Action = std::variant<Microbatch, Skip, Emit, Fail, Release>;

  // Nothing runs until the first Restarted.
  explicit GenerationScheduler(Limits limits) : limits_(std::move(limits)) {}

  // Each generation ends in exactly one Fail, or one Emit that finishes it.
  [[nodiscard]] std::vector<Action> handle(Event event, std::int64_t now_ns);
  [[nodiscard]] GenerationCounts counts() const;

 private:
  using Place = std::pair<std::uint64_t, GenerationId>;  // Urgency, then arrival.

  enum class Source : std::uint8_t { stored, unsent, encoding, encoded };

  struct Generation {
    GenerationId id{};
    Prompt prompt;  // Its tokens grow, and `max_tokens` counts down.
    std::int64_t arrived_ns = 0;
    std::size_t prompt_length = prompt.tokens.size();
    std::optional<std::int64_t> queue_ns;  // Once it has had a place.
    std::optional<std::uint32_t> replica;  // While it has one.
    BlockAllocator::Table table;
    BlockAllocator::Table source_table;
    Source source = Source::stored;  // Also while that is on its way, and if it has none.
    std::uint64_t incarnation = 0;   // New whenever what it has in flight no longer counts.
    std::size_t sent = 0;            // Tokens and guesses that are in its caches, or on their way.
    std::size_t stored = 0;
    std::size_t hit_tokens = 0;
    std::size_t cached_tokens = 0;  // The hits that its first token had.
    std::uint64_t turn = 0;    // Not 0 once this incarnation has made a token: when it last did.
    bool is_suspect = false;   // It was in a microbatch that failed, so it goes alone.
    bool was_paused = false;   // For lack of blocks.
    int fruitless_starts = 0;  // Since its last token.
    Guesses guesses;
    std::optional<std::size_t> drafting_from;  // While it has a draft in flight.
    bool awaits_guesses = false;               // From that draft, which may also only read.
    std::uint64_t drafted_turn = 0;
    bool has_failed_draft = false;
    bool is_slow = false;
    bool awaits_mask = false;

    [[nodiscard]] Place place() const { return {prompt.priority - 1, id}; }  // 0 wraps to last.
    [[nodiscard]] std::size_t unsent() const {
      return prompt.tokens.size() - std::min(sent, prompt.tokens.size());
    }
    [[nodiscard]] std::size_t sent_guesses() const {
      return sent - std::min(sent, prompt.tokens.size());
    }
    // Some of its tokens and guesses.
    [[nodiscard]] Row row(std::size_t first, std::size_t count, std::size_t sampled) const;
  };
  using Line = std::map<Place, Generation*>;

  struct Replica {
    std::size_t depth = 1;
    BlockAllocator blocks;
    BlockAllocator source_blocks;
    StepTimes times;
    Line running;
    std::size_t in_flight = 0;
    std::size_t encoding = 0;  // Those are not `in_flight`.
    bool is_drafting = false;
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
  void on(const Drafted& event);
  void on(const Restarted& event);
  void on(const Slowed& event);
  void on(const Masked& event);
  void on(const Tick& /*event*/) {}

  void send(std::uint32_t replica, std::vector<Row> rows, bool is_draft,
            Phase phase = Phase::decoder);
  void send_sources(std::uint32_t index);
  void take_source(const Microbatch& microbatch, const Stepped& event);
  [[nodiscard]] Generation* owner_of(const Row& row);
  void take_tokens(const Row& row, std::span<const std::int64_t> tokens, Replica& replica);
  void take_token(Generation& generation, std::int64_t token);
  void recover(Generation& generation, const Error& error, bool was_alone);
  void suspend(Generation& generation);
  void end(Generation& generation, std::optional<Error> error);
  void admit();
  static void reuse_prefix(Generation& generation, Replica& replica);

  [[nodiscard]] Work find_work(const Replica& replica) const;
  [[nodiscard]] std::vector<Row> next_packed(Replica& replica);
  [[nodiscard]] static std::size_t spare_microbatches(const Replica& replica, const Work& work);
  [[nodiscard]] std::vector<Row> next_plain(Replica& replica);
  [[nodiscard]] Row take_row(Generation& generation, std::size_t count);
  [[nodiscard]] double token_cost(std::size_t position) const;

  // In speculation.cpp.
  void check_guess(Generation& generation, std::int64_t token);
  void drop_guesses(Generation& generation, std::size_t valid_length);
  void skip_dead_microbatches();
  [[nodiscard]] std::size_t room_for_guesses(const Generation& generation) const;
  [[nodiscard]] std::size_t usable_guesses(Generation& generation) const;
  [[nodiscard]] std::size_t choose_run(Generation& generation, Replica& replica, const Work& work,
                                       std::size_t most) const;
  [[nodiscard]] std::vector<Row> next_guessed(Replica& replica, const Work& work);
  [[nodiscard]] bool wants_draft(const Generation& generation, const Replica& replica,
                                 const Work& work) const;
  [[nodiscard]] bool waits_for_draft(const Replica& replica, const Work& work) const;
  [[nodiscard]] std::vector<Row> next_draft(Replica& replica);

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
