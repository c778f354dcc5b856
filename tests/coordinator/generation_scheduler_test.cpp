#include "coordinator/generation/generation_scheduler.h"

#include <deque>
#include <random>
#include <ranges>

#include "tests/support.h"

namespace stagepipe {
namespace {

using Generations = GenerationScheduler;
constexpr std::size_t block_tokens = BlockAllocator::block_tokens;

// A model whose cache entries depend on all tokens so far, and on the side of a rotary switch.
struct ToyModel {
  static constexpr std::size_t rotary_switch = 40;
  static constexpr std::int64_t poison = 999;  // It fails its microbatch.
  static constexpr std::int64_t nan = 998;     // Its own logits are NaN.

  static std::uint64_t entry(std::uint64_t before, std::int64_t token, std::size_t position,
                             std::size_t prompt_length) {
    const bool is_long = std::max(prompt_length, position + 1) > rotary_switch;
    return (before ^ static_cast<std::uint64_t>(2 * token + (is_long ? 1 : 0))) *
               0x9E37'79B9'7F4A'7C15 +
           1;
  }

  static std::int64_t next_token(std::span<const std::uint64_t> entries) {
    std::uint64_t sum = 0;
    for (const std::uint64_t each : entries) sum = sum * 31 + (each >> 20U);
    return static_cast<std::int64_t>(sum % 50);
  }

  static Tokens generate(Tokens tokens, std::size_t count) {
    const std::size_t prompt_length = tokens.size();
    std::vector<std::uint64_t> entries;
    while (tokens.size() < prompt_length + count) {
      entries.push_back(entry(entries.empty() ? 0 : entries.back(), tokens[entries.size()],
                              entries.size(), prompt_length));
      if (entries.size() == tokens.size()) tokens.push_back(next_token(entries));
    }
    return {tokens.begin() + static_cast<std::ptrdiff_t>(prompt_length), tokens.end()};
  }
};

// Replicas that hold nothing but blocks, or plain caches, and run their microbatches in order.
class GenerationSimulation {
 public:
  static constexpr std::size_t max_context = 96;
  static constexpr std::size_t window = 20;

  // The first hundred seeds have a plain cache alone; then come a window, state, both, and sources.
  static CacheNeeds needs_for(unsigned seed) {
    const unsigned kind = seed / 100;
    if (kind == 4) return {.encoder = SourceEncoder()};
    if (seed % 4 == 0) return {};
    return {.window = kind % 2 * window, .has_state = kind >= 2};
  }

  explicit GenerationSimulation(unsigned seed)
      : random_(seed),
        limits_{.is_packed = seed % 4 != 0,
                .max_context = max_context,
                .max_rows = seed % 4 != 0 ? 1 + seed % 5 : 1,
                .max_tokens = seed % 4 != 0 ? 8 + seed % 40 : max_context,
                .position_cost = 0.01,
                .rotary_switch = ToyModel::rotary_switch,
                .speculation = {.drafter = static_cast<Speculation::Drafter>(
                                    seed % 4 != 0 && seed < 200 ? seed % 3 : 0),
                                .spare_rows = 3,
                                .token_cost = 0.05,
                                .draft_cost = 0.03,
                                .draft_context = max_context,
                                .draft_tokens = 32},
                .vocabulary = 1000,
                .needs = needs_for(seed)},
        scheduler_(limits_) {
    restart();
  }

  void step() {
    const auto draw = random_() % 1000;
    if (draw < 70) return scheduler_.counts().waiting < 20 ? begin() : void();
    if (draw < 80 && !clients_.empty()) return leave(random_() % clients_.size());
    if (draw < 83) return restart();
    if (draw < 90) return handle(Generations::Tick{});
    if (draw < 110 && !clients_.empty())
      return handle(Generations::Slowed{GenerationId{random_() % clients_.size()}});
    if (draw < 300 && !unmasked_.empty()) return mask_one();
    run_one(random_() % replicas_.size());
  }

  GenerationCounts finish() {
    const auto is_busy = [](const Replica& each) {
      return !each.ring.empty() || !each.drafts.empty();
    };
    while (!unmasked_.empty() || std::ranges::any_of(replicas_, is_busy)) {
      if (!unmasked_.empty()) mask_one();
      run_one(random_() % replicas_.size());
    }
    for (const Client& client : clients_) EXPECT_TRUE(client.has_ended);
    const GenerationCounts counts = scheduler_.counts();
    EXPECT_EQ(counts.running + counts.waiting + counts.used_cache_tokens, 0);
    for (const Replica& replica : replicas_) EXPECT_THAT(replica.caches, testing::IsEmpty());
    return counts;
  }

  [[nodiscard]] std::size_t masks() const { return masks_; }

 private:
  struct Client {
    Prompt prompt;
    Tokens tokens;
    bool may_fail = false;
    bool has_ended = false;
  };
  struct Slot {
    std::uint64_t entry = 0;
    std::optional<std::string> salt;
  };
  struct Replica {
    std::vector<Slot> slots;
    std::map<std::size_t, std::uint64_t> window_slots;
    std::map<std::int32_t, std::uint64_t> states;
    std::map<std::int32_t, GenerationId> sources;
    std::map<std::uint64_t, std::vector<std::uint64_t>> caches;  // Plain, by incarnation.
    std::deque<std::variant<Generations::Microbatch, Generations::Release>> ring;
    std::deque<Generations::Microbatch> drafts;  // They may overtake the others.
    std::set<std::uint64_t> skipped;
  };

  void begin() {
    Prompt prompt{.max_tokens = 1 + random_() % 40, .priority = random_() % 3};
    const auto family = static_cast<std::int64_t>(random_() % 3);
    const std::size_t common = random_() % 70;
    for (std::size_t i = 0, length = 1 + random_() % 70; i < length; ++i)
      prompt.tokens.push_back(i < common ? family + static_cast<std::int64_t>(i / 32)
                                         : static_cast<std::int64_t>(random_() % 50));
    if (random_() % 5 != 0) prompt.cache_salt = std::to_string(random_() % 2);
    if (limits_.needs.encoder) prompt.source_length = 1 + random_() % max_context;
    const auto fault = random_() % 30;
    if (fault == 0) prompt.tokens[random_() % prompt.tokens.size()] = ToyModel::poison;
    if (fault == 1) prompt.tokens.back() = ToyModel::nan;
    if (fault == 2) prompt.deadline_ns = now_ns_ + static_cast<std::int64_t>(1 + random_() % 100);
    clients_.push_back({prompt, {}, fault <= 2});
    handle(Generations::Began{GenerationId{clients_.size() - 1}, prompt});
  }

  void leave(std::size_t index) {
    clients_[index].may_fail = true;
    handle(Generations::Left{GenerationId{index}});
    EXPECT_TRUE(clients_[index].has_ended);
  }

  void mask_one() {
    const GenerationId id = unmasked_.front();
    unmasked_.pop_front();
    ++masks_;
    handle(Generations::Masked{id, random_() % 8 != 0});
  }

  // Perhaps with fewer replicas, and smaller ones. The dispatcher's errors come before or after.
  void restart() {
    std::vector<std::uint64_t> lost;
    for (const Replica& replica : replicas_) {
      for (const auto& frame : replica.ring) {
        if (const auto* microbatch = std::get_if<Generations::Microbatch>(&frame))
          lost.push_back(microbatch->number);
      }
    }
    rings_ = {rings_.epoch + 1, std::vector<std::size_t>(1 + random_() % 3, 1 + random_() % 4),
              1 + random_() % 8, max_context + block_tokens * (random_() % 16)};
    if (limits_.needs.window > 0) rings_.cache_tokens *= 1 + random_() % 8;  // Or it is not apart.
    replicas_.assign(rings_.depths.size(), {std::vector<Slot>(rings_.cache_tokens)});
    const auto report = [&] {
      for (const std::uint64_t number : std::exchange(lost, {}))
        handle(
            Generations::Stepped{number, std::unexpected(Error(ErrorKind::no_sequence, "lost"))});
    };
    if (random_() % 2 == 0) report();
    handle(Generations::Restarted{rings_});
    report();
  }

  std::vector<std::uint64_t> run_row(Replica& replica, const Generations::Row& row) {
    const Client& client = clients_[std::to_underlying(row.id)];
    const auto slot = [&](std::size_t position) -> Slot& {
      return replica.slots.at(row.blocks.at(position / block_tokens) * block_tokens +
                              position % block_tokens);
    };
    std::vector<std::uint64_t> entries;
    if (!limits_.is_packed) entries = replica.caches[row.incarnation];
    for (std::size_t position = 0; limits_.is_packed && position < row.past_length; ++position) {
      entries.push_back(slot(position).entry);
      EXPECT_EQ(slot(position).salt, client.prompt.cache_salt);
    }
    EXPECT_EQ(entries.size(), row.past_length);
    const bool is_sound = !limits_.is_packed || has_its_other_caches(replica, row, entries);
    for (const std::int64_t token : row.tokens) {
      entries.push_back(ToyModel::entry(entries.empty() ? 0 : entries.back(), token, entries.size(),
                                        row.prompt_length));
      if (limits_.is_packed) slot(entries.size() - 1) = {entries.back(), client.prompt.cache_salt};
    }
    if (!limits_.is_packed) replica.caches[row.incarnation] = entries;
    write_other_caches(replica, row, entries);
    if (!is_sound) entries.assign(entries.size(), 0);  // A row that counts then gets wrong tokens.
    return entries;
  }

  static std::size_t window_slot(const Generations::Row& row, std::size_t position) {
    return row.places.window_blocks.at(position / block_tokens) * block_tokens +
           position % block_tokens;
  }

  bool has_its_other_caches(Replica& replica, const Generations::Row& row,
                            const std::vector<std::uint64_t>& entries) const {
    const OtherPlaces& places = row.places;
    for (std::size_t position = entries.size() - std::min(entries.size(), window - 1);
         !places.window_blocks.empty() && position < entries.size(); ++position) {
      if (replica.window_slots[window_slot(row, position)] != entries[position]) return false;
    }
    if (limits_.needs.has_state &&
        (entries.empty() ? places.state_before != -1
                         : replica.states[places.state_before] != entries.back()))
      return false;
    return places.source_blocks.size() == blocks_for(places.source_length) &&
           std::ranges::all_of(places.source_blocks, [&](std::int32_t block) {
             return replica.sources[block] == row.id;
           });
  }

  static void write_other_caches(Replica& replica, const Generations::Row& row,
                                 const std::vector<std::uint64_t>& entries) {
    for (std::size_t position = row.past_length;
         !row.places.window_blocks.empty() && position < entries.size(); ++position)
      replica.window_slots[window_slot(row, position)] = entries[position];
    replica.states[row.places.state_after] = entries.back();
  }

  // Mostly right; at times wrong, or a token that breaks the model.
  void run_draft(const Generations::Microbatch& microbatch) {
    Generations::Drafted drafted{microbatch.number};
    for (const Generations::Row& row : microbatch.rows) {
      const Tokens& prompt = clients_[std::to_underlying(row.id)].prompt.tokens;
      const std::size_t end = row.past_length + row.tokens.size() + row.max_guesses;
      EXPECT_LE(end - std::min(row.max_guesses, 1UZ), row.blocks.size() * block_tokens);
      proto::Draft& draft = drafted.drafts.emplace_back();
      if (row.max_guesses == 0) continue;
      const Tokens right = ToyModel::generate(prompt, end - prompt.size());
      for (const std::int64_t token : std::span(right).last(row.max_guesses)) {
        const std::array wrong{token + 1, token + 1, ToyModel::poison, ToyModel::nan};
        const auto draw = random_() % 20;
        draft.add_guesses(draw < wrong.size() ? wrong.at(draw) : token);
        draft.add_confidences(0.8F);
      }
    }
    if (random_() % 100 == 0) drafted.drafts.clear();
    handle(drafted);
  }

  void run_one(std::size_t index) {
    Replica& replica = replicas_[index];
    if (!replica.drafts.empty() && (replica.ring.empty() || random_() % 4 != 0)) {
      const Generations::Microbatch draft = replica.drafts.front();
      replica.drafts.pop_front();
      return run_draft(draft);
    }
    if (replica.ring.empty()) return;
    const auto frame = replica.ring.front();
    replica.ring.pop_front();
    if (const auto* release = std::get_if<Generations::Release>(&frame))
      return void(replica.caches.erase(release->incarnation));
    const auto& microbatch = std::get<Generations::Microbatch>(frame);
    if (replica.skipped.erase(microbatch.number) > 0) return spoil(replica, microbatch);
    Generations::Stepped stepped{microbatch.number, Tokens()};
    if (microbatch.phase == Phase::cross) {
      for (const std::int32_t block : microbatch.rows.at(0).places.source_blocks)
        replica.sources[block] = microbatch.rows.front().id;
    }
    if (microbatch.phase != Phase::decoder) return handle(stepped);
    for (const Generations::Row& row : microbatch.rows) {
      const std::vector<std::uint64_t> entries = run_row(replica, row);
      for (const proto::Sampling& sampling : row.samplings) {
        const std::size_t length = sampling.position();
        stepped.tokens->push_back(row.tokens.at(length - 1 - row.past_length) == ToyModel::nan
                                      ? -1
                                      : ToyModel::next_token(std::span(entries).first(length)));
      }
    }
    for (const Generations::Row& row : microbatch.rows) {
      if (!std::ranges::contains(row.tokens, ToyModel::poison)) continue;
      stepped.tokens = std::unexpected(Error(ErrorKind::node_failed, "poison"));
      spoil(replica, microbatch);
    }
    handle(stepped);
  }

  // A failed or skipped microbatch has written only some layers.
  void spoil(Replica& replica, const Generations::Microbatch& microbatch) const {
    for (const Generations::Row& row : microbatch.rows) {
      write_other_caches(replica, row,
                         std::vector<std::uint64_t>(row.past_length + row.tokens.size()));
      for (std::size_t i = row.past_length;
           limits_.is_packed && i < row.past_length + row.tokens.size(); ++i)
        replica.slots[row.blocks[i / block_tokens] * block_tokens + i % block_tokens] = {
            0, clients_[std::to_underlying(row.id)].prompt.cache_salt};
    }
  }

  void check(const Generations::Microbatch& microbatch) const {
    std::size_t tokens = 0;
    std::size_t sampled = 0;
    for (const Generations::Row& row : microbatch.rows) {
      tokens += row.tokens.size();
      sampled += row.samplings.size();
      EXPECT_FALSE(row.tokens.empty());
      if (!limits_.is_packed) {
        EXPECT_EQ(row.tokens.size(), row.past_length == 0 ? row.prompt_length : 1);
      }
    }
    EXPECT_LE(tokens, limits_.max_tokens);
    EXPECT_LE(sampled, limits_.max_rows + limits_.speculation.spare_rows);
    EXPECT_LE(scheduler_.counts().running, rings_.max_sequences * replicas_.size());
  }

  void take(const Generations::Emit& emit) {
    const auto& [id, token, awaits_mask] = emit;
    EXPECT_THAT(unmasked_, testing::Not(testing::Contains(id)));
    if (awaits_mask) unmasked_.push_back(id);
    Client& client = clients_[std::to_underlying(id)];
    EXPECT_FALSE(std::exchange(client.has_ended, token.finish != Finish::not_yet));
    client.tokens.push_back(token.token);
    if (!client.has_ended) return;
    const std::size_t count =
        std::min(client.prompt.max_tokens, max_context - client.prompt.tokens.size());
    EXPECT_EQ(client.tokens, ToyModel::generate(client.prompt.tokens, count));
    EXPECT_FALSE(std::ranges::contains(client.prompt.tokens, ToyModel::poison));
  }

  void handle(Generations::Event event) {
    for (const Generations::Action& action : scheduler_.handle(std::move(event), ++now_ns_)) {
      if (const auto* microbatch = std::get_if<Generations::Microbatch>(&action)) {
        for (const Generations::Row& row : microbatch->rows)
          EXPECT_TRUE(row.samplings.empty() || !std::ranges::contains(unmasked_, row.id));
        if (microbatch->epoch != rings_.epoch) continue;  // The dispatcher refuses it.
        if (microbatch->is_draft) {
          replicas_.at(microbatch->replica).drafts.push_back(*microbatch);
          continue;
        }
        if (microbatch->phase == Phase::decoder) check(*microbatch);
        replicas_.at(microbatch->replica).ring.emplace_back(*microbatch);
      } else if (const auto* skip = std::get_if<Generations::Skip>(&action)) {
        for (Replica& replica : replicas_) replica.skipped.insert(skip->microbatch);
      } else if (const auto* release = std::get_if<Generations::Release>(&action)) {
        replicas_[release->replica % replicas_.size()].ring.emplace_back(*release);
      } else if (const auto* emit = std::get_if<Generations::Emit>(&action)) {
        take(*emit);
      } else {
        const auto& failure = std::get<Generations::Fail>(action);
        Client& client = clients_[std::to_underlying(failure.id)];
        EXPECT_FALSE(std::exchange(client.has_ended, true));
        EXPECT_TRUE(client.may_fail) << failure.error.what();
      }
    }
  }

  std::mt19937 random_;
  Generations::Limits limits_;
  Generations scheduler_;
  Rings rings_;
  std::vector<Replica> replicas_;
  std::vector<Client> clients_;
  std::deque<GenerationId> unmasked_;  // Their filters are in use on another thread.
  std::size_t masks_ = 0;
  std::int64_t now_ns_ = 0;
};

TEST(GenerationScheduler, EveryGenerationGetsItsOwnTokensOrOneError) {
  GenerationCounts total;
  std::size_t masks = 0;
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    GenerationSimulation simulation(seed);
    for (int i = 0; i < 2000; ++i) simulation.step();
    const GenerationCounts counts = simulation.finish();
    masks += simulation.masks();
    total.pauses += counts.pauses;
    total.guesses += counts.guesses;
    total.right_guesses += counts.right_guesses;
    total.prefix_hit_tokens += counts.prefix_hit_tokens;
  }
  EXPECT_GT(masks, 1000);
  EXPECT_GT(total.pauses, 100);
  EXPECT_GT(total.right_guesses, 1000);
  EXPECT_GT(total.guesses - total.right_guesses, 1000);
  EXPECT_GT(total.prefix_hit_tokens, 1000);
}

TEST(GenerationScheduler, TheMostUrgentTakesTheNextPlace) {
  Generations scheduler({.max_context = 16, .max_tokens = 16});
  for (const std::uint64_t id : {0, 3, 1, 2}) {
    const Prompt prompt{.tokens = {1}, .max_tokens = 1, .priority = id};
    std::ignore = scheduler.handle(Generations::Began{GenerationId{id}, prompt}, 0);
  }
  auto actions = scheduler.handle(Generations::Restarted{{1, {1}, 1, 16}}, 0);
  for (const std::uint64_t id : {1, 2, 3, 0}) {
    const auto microbatch = std::get<Generations::Microbatch>(actions.back());
    EXPECT_EQ(microbatch.rows.at(0).id, GenerationId{id});
    actions = scheduler.handle(Generations::Stepped{microbatch.number, Tokens{5}}, 0);
  }
}

TEST(BlockAllocator, ComparesTokensAndWhatCameBefore) {
  BlockAllocator allocator({.blocks = 8});
  const auto blocks_of = [](std::initializer_list<std::array<std::int64_t, 2>> starts) {
    Tokens tokens;
    for (const auto& start : starts) {
      tokens.append_range(start);
      tokens.resize(tokens.size() + block_tokens - 2);
    }
    return tokens;
  };
  const Tokens tokens = blocks_of({{100, 50}, {7, 7}});
  BlockAllocator::Table table{"salt"};
  ASSERT_TRUE(allocator.grow(table, tokens.size()));
  EXPECT_EQ(allocator.cached_blocks("salt", tokens), 0);
  allocator.share(table, tokens);
  allocator.release(table);

  EXPECT_EQ(allocator.cached_blocks("salt", tokens), 2);
  EXPECT_EQ(allocator.cached_blocks("other", tokens), 0);
  EXPECT_EQ(allocator.cached_blocks("salt", blocks_of({{101, 19}, {7, 7}})), 0);
  EXPECT_EQ(allocator.cached_blocks("salt", blocks_of({{131, 49}, {7, 7}})), 0);
  EXPECT_EQ(allocator.cached_blocks("salt", blocks_of({{7, 7}})), 0);
  ASSERT_TRUE(allocator.grow(table, 7 * block_tokens));
  EXPECT_EQ(allocator.cached_blocks("salt", tokens), 1);
  EXPECT_FALSE(allocator.grow(table, 9 * block_tokens));
}

}  // namespace
}  // namespace stagepipe
