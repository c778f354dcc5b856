// The GenerationScheduler's decisions about guesses: when to ask for them, how many to run, and
// what to drop when one is wrong.
#include <algorithm>
#include <ranges>

#include "coordinator/generation/generation_scheduler.h"

namespace stagepipe {
namespace {

using Drafter = Speculation::Drafter;

// A run that fills an idle stage costs only a little: the memory's bandwidth, and being stopped.
constexpr double least_chance = 0.12;
constexpr std::size_t most_drafted = 8;
constexpr std::size_t most_read_by_draft = 64;  // At a time: a stage waits meanwhile.

}  // namespace

// Before the token joins the others.
void GenerationScheduler::check_guess(Generation& generation, std::int64_t token) {
  // A draft that is to guess this very token has waited behind it, and does better to start anew.
  const bool had_guess = generation.guesses.size() > 0 || generation.awaits_guesses;
  const std::size_t sent = generation.sent_guesses();
  if (!generation.is_slow && generation.guesses.confirm(token)) {
    totals_.guesses += std::min(sent, 1UZ);
    totals_.right_guesses += std::min(sent, 1UZ);
  } else if (had_guess) {
    drop_guesses(generation, generation.prompt.tokens.size());
  }
}

// Rolling back needs no message: the next row starts earlier, and overwrites what was wrong.
void GenerationScheduler::drop_guesses(Generation& generation, std::size_t valid_length) {
  totals_.guesses += generation.sent_guesses();
  generation.guesses.clear();
  generation.awaits_guesses = false;
  generation.sent = valid_length;
  generation.incarnation = ++counter_;
  generation.table.drafted =
      std::min({generation.table.drafted, generation.prompt.tokens.size(),
                std::exchange(generation.drafting_from, {}).value_or(generation.table.drafted)});
}

void GenerationScheduler::skip_dead_microbatches() {
  std::erase_if(flights_, [&](const auto& flight) {
    const Microbatch& microbatch = flight.second;
    if (std::ranges::any_of(microbatch.rows,
                            [&](const Row& row) { return owner_of(row) != nullptr; }))
      return false;
    Replica& replica = replicas_[microbatch.replica];
    if (microbatch.is_draft)
      replica.is_drafting = false;
    else
      --replica.in_flight;
    actions_.emplace_back(Skip{microbatch.number});
    return true;
  });
}

// A generation's last token is never run.
std::size_t GenerationScheduler::room_for_guesses(const Generation& generation) const {
  if (generation.is_slow) return 0;
  const Prompt& prompt = generation.prompt;
  return std::min(
      {Guesses::most, prompt.max_tokens - 1, limits_.max_context - 1 - prompt.tokens.size()});
}

std::size_t GenerationScheduler::usable_guesses(Generation& generation) const {
  if (limits_.speculation.drafter == Drafter::ngram)
    generation.guesses.copy_from_earlier(generation.prompt.tokens, room_for_guesses(generation));
  const Tokens& guessed = generation.guesses.tokens();
  return std::ranges::find_first_of(guessed, generation.prompt.stop_tokens) - guessed.begin();
}

// How many tokens its next run takes, the first of which is real or taken to be right: those that
// give the most tokens for their time. A run holds up one stage, and all of them if it is the last
// before a wrong guess.
std::size_t GenerationScheduler::choose_run(Generation& generation, Replica& replica,
                                            const Work& work, std::size_t most) const {
  constexpr double margin = 1.02;
  // With this many in each microbatch, one stream's guesses only hold up the others.
  constexpr std::size_t crowd = 4;
  if (limits_.speculation.drafter == Drafter::none || !work.prompts.empty() ||
      work.decoding >= crowd * replica.depth)
    return 1;
  const std::size_t next = generation.sent + 1 - generation.prompt.tokens.size();
  most = std::min(most, 1 + usable_guesses(generation) - next);
  const double streams = static_cast<double>(work.decoding) / static_cast<double>(replica.depth);
  const double stages = std::max(1 / streams, 1.0);
  std::size_t best = 1;
  double best_rate = 0;
  double tokens = 0;
  double chance = 1;
  for (std::size_t count = 1; count <= most; ++count) {
    tokens += chance;
    chance *= generation.guesses.chance(next + count - 1);
    const double time = replica.times.of(std::ceil(streams) * static_cast<double>(count)) *
                        (1 + (stages - 1) * (1 - chance));
    if (tokens / time < margin * best_rate) continue;
    best = count;
    best_rate = tokens / time;
  }
  return best == 1 || replica.blocks.grow(generation.table, generation.sent + best,
                                          replica.running.size() - 1)
             ? best
             : 1;
}

// For a stage that would be idle: the run that is likeliest to count.
std::vector<GenerationScheduler::Row> GenerationScheduler::next_guessed(Replica& replica,
                                                                        const Work& work) {
  if (limits_.speculation.drafter == Drafter::none || work.decoding >= replica.depth ||
      replica.in_flight >= replica.depth)
    return {};
  Generation* best = nullptr;
  double best_chance = least_chance;
  for (Generation* generation : replica.running | std::views::values) {
    if (generation->turn == 0 || usable_guesses(*generation) <= generation->sent_guesses())
      continue;
    const double chance = generation->guesses.chance_of_first(generation->sent_guesses() + 1);
    if (chance < best_chance) continue;
    best = generation;
    best_chance = chance;
  }
  if (best == nullptr ||
      !replica.blocks.grow(best->table, best->sent + 1, replica.running.size() - 1))
    return {};
  return {take_row(
      *best, choose_run(*best, replica, work, limits_.max_rows + limits_.speculation.spare_rows))};
}

// The draft runs on the last stage. With several stages it only fills time that would be idle; with
// one, each step waits for it, so it has to pay for its time.
bool GenerationScheduler::wants_draft(const Generation& generation, const Replica& replica,
                                      const Work& work) const {
  // Reading this many tokens takes a draft about as long as it saves on one.
  constexpr std::size_t reads_per_token = 8;
  const Guesses& guesses = generation.guesses;
  const std::size_t length = generation.prompt.tokens.size() + guesses.size();
  if (limits_.speculation.drafter != Drafter::model || !work.prompts.empty() ||
      generation.turn == 0 || generation.has_failed_draft ||
      guesses.size() >= room_for_guesses(generation) ||
      length + most_drafted > limits_.speculation.draft_context ||
      length / reads_per_token >
          generation.table.drafted / reads_per_token + generation.prompt.max_tokens ||
      std::ranges::find_first_of(guesses.tokens(), generation.prompt.stop_tokens) !=
          guesses.tokens().end())
    return false;
  if (replica.depth > 1) {
    return work.decoding < replica.depth && replica.in_flight < replica.depth &&
           generation.sent == length && guesses.chance_of_first(guesses.size() + 1) >= least_chance;
  }
  const auto streams = static_cast<double>(work.decoding);
  const StepTimes& times = replica.times;
  return replica.in_flight == 0 && guesses.size() == 0 &&
         generation.drafted_turn != generation.turn &&
         guesses.usual_chance() > streams * (times.token() + times.draft()) / times.of(streams);
}

bool GenerationScheduler::waits_for_draft(const Replica& replica, const Work& work) const {
  return replica.depth == 1 &&
         (replica.is_drafting || std::ranges::any_of(work.new_tokens, [&](const Generation* each) {
            return wants_draft(*each, replica, work);
          }));
}

std::vector<GenerationScheduler::Row> GenerationScheduler::next_draft(Replica& replica) {
  if (limits_.speculation.drafter != Drafter::model || replica.is_drafting) return {};
  const Work work = find_work(replica);
  const StepTimes& times = replica.times;
  std::vector<Row> rows;
  std::size_t room = std::min<std::size_t>(most_read_by_draft, limits_.speculation.draft_tokens);
  for (Generation* generation : replica.running | std::views::values) {
    if (room == 0 || rows.size() == limits_.max_rows || !wants_draft(*generation, replica, work))
      continue;
    const Guesses& guesses = generation->guesses;
    const std::size_t length = generation->prompt.tokens.size() + guesses.size();
    const std::size_t first = std::min(generation->table.drafted, length - 1);
    const std::size_t count = std::min(length - first, room);
    // As many as are done before the first stage is free; or as are likely to pay.
    const double in_time = 1 / (static_cast<double>(replica.depth) * times.draft());
    std::size_t wanted =
        std::clamp(static_cast<std::size_t>(in_time), 1UZ,
                   std::min(most_drafted, room_for_guesses(*generation) - guesses.size()));
    if (first + count < length) wanted = 0;
    if (wanted > 1 &&
        !replica.blocks.grow(generation->table, length + wanted - 1, replica.running.size() - 1))
      wanted = 1;
    if (length > generation->table.blocks.size() * BlockAllocator::block_tokens) continue;
    Row& row = rows.emplace_back(generation->row(first, count, std::min(wanted, 1UZ)));
    row.max_guesses = wanted;
    row.least_confidence = replica.depth > 1
                               ? least_chance / guesses.chance_of_first(guesses.size()) / 4
                               : (times.token() + times.draft()) / guesses.usual_chance();
    room -= count;
    generation->drafting_from = first;
    generation->awaits_guesses = wanted > 0;
    generation->drafted_turn = generation->turn;
    generation->table.drafted = first + count;
  }
  return rows;
}

void GenerationScheduler::on(const Drafted& event) {
  const auto flight = flights_.find(event.microbatch);
  if (flight == flights_.end()) return;
  const Microbatch microbatch = std::move(flights_.extract(flight).mapped());
  Replica& replica = replicas_[microbatch.replica];
  replica.is_drafting = false;
  for (const auto& [index, row] : std::views::enumerate(microbatch.rows)) {
    Generation* generation = owner_of(row);
    if (generation == nullptr) continue;
    generation->drafting_from.reset();
    generation->awaits_guesses = false;
    std::size_t& drafted = generation->table.drafted;
    if (event.drafts.empty()) {
      generation->has_failed_draft = true;
      drafted = std::min(drafted, row.past_length);
      continue;
    }
    const proto::Draft& draft = event.drafts.at(index);
    if (index == 0 && row.tokens.size() <= 2 && draft.guesses_size() > 0)
      replica.times.note_draft(draft.guesses_size(), event.busy_ns);
    for (const auto [token, confidence] : std::views::zip(draft.guesses(), draft.confidences())) {
      const bool is_known = token < limits_.vocabulary;
      generation->guesses.add_drafted(is_known ? token : 0, is_known ? confidence : 0);
    }
    // It has read all its guesses but the last.
    if (drafted == row.past_length + row.tokens.size())
      drafted += std::max(draft.guesses_size() - 1, 0);
  }
}

}  // namespace stagepipe
