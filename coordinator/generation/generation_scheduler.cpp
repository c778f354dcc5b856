#include "coordinator/generation/generation_scheduler.h"

#include <algorithm>
#include <ranges>

#include "partitioner/planning/capacity.h"

namespace stagepipe {
namespace {

constexpr int max_fruitless_starts = 8;

std::size_t divide_up(std::size_t count, std::size_t parts) { return (count + parts - 1) / parts; }

}  // namespace

std::vector<GenerationScheduler::Action> GenerationScheduler::handle(Event event,
                                                                     std::int64_t now_ns) {
  now_ns_ = now_ns;
  std::visit([&](auto& happened) { on(std::move(happened)); }, event);
  while (!deadlines_.empty() && deadlines_.begin()->first <= now_ns) {
    end(generations_.at(deadlines_.begin()->second),
        Error(ErrorKind::late, "the request's timeout passed before it was answered"));
  }
  if (limits_.speculation.drafter != Speculation::Drafter::none) skip_dead_microbatches();
  if (has_rings_) admit();
  for (std::uint32_t index = 0; has_rings_ && index < replicas_.size(); ++index) {
    Replica& replica = replicas_[index];
    if (limits_.needs.encoder) send_sources(index);
    while (true) {
      std::vector<Row> rows = limits_.is_packed ? next_packed(replica) : next_plain(replica);
      if (rows.empty()) break;
      send(index, std::move(rows), false);
    }
    if (std::vector<Row> rows = next_draft(replica); !rows.empty())
      send(index, std::move(rows), true);
  }
  return std::exchange(actions_, {});
}

void GenerationScheduler::send(std::uint32_t replica, std::vector<Row> rows, bool is_draft,
                               Phase phase) {
  if (is_draft)
    replicas_[replica].is_drafting = true;
  else if (phase == Phase::decoder)
    ++replicas_[replica].in_flight;
  Microbatch microbatch{++counter_, rings_.epoch, replica, std::move(rows), is_draft, phase};
  actions_.emplace_back(microbatch);
  flights_.emplace(microbatch.number, std::move(microbatch));
}

// One source a stage keeps all of them busy, and one more covers the way back.
void GenerationScheduler::send_sources(std::uint32_t index) {
  Replica& replica = replicas_[index];
  for (Generation* generation : replica.running | std::views::values) {
    if (generation->source == Source::encoded) {
      generation->source = Source::stored;
      send(index, {generation->row(0, 0, 0)}, false, Phase::cross);
    } else if (generation->source == Source::unsent && replica.encoding <= replica.depth) {
      generation->source = Source::encoding;
      ++replica.encoding;
      send(index, {generation->row(0, 0, 0)}, false, Phase::encoder);
    }
  }
}

void GenerationScheduler::take_source(const Microbatch& microbatch, const Stepped& event) {
  if (microbatch.phase == Phase::encoder) --replicas_[microbatch.replica].encoding;
  Generation* generation = owner_of(microbatch.rows.front());
  if (generation == nullptr) return;
  if (!event.tokens) return recover(*generation, event.tokens.error(), true);
  if (microbatch.phase == Phase::encoder) generation->source = Source::encoded;
}

// Null if the row no longer counts.
GenerationScheduler::Generation* GenerationScheduler::owner_of(const Row& row) {
  const auto found = generations_.find(row.id);
  return found != generations_.end() && found->second.incarnation == row.incarnation
             ? &found->second
             : nullptr;
}

GenerationCounts GenerationScheduler::counts() const {
  GenerationCounts counts = totals_;
  counts.waiting = waiting_.size();
  counts.running = generations_.size() - waiting_.size();
  counts.cache_tokens = replicas_.size() * rings_.cache_tokens;
  for (const Replica& replica : replicas_) {
    counts.used_cache_tokens += replica.blocks.used() * BlockAllocator::block_tokens;
    if (limits_.is_packed) continue;
    for (const auto& [place, generation] : replica.running)
      counts.used_cache_tokens += generation->stored;
  }
  return counts;
}

void GenerationScheduler::on(Began event) {
  Generation& generation =
      generations_.emplace(event.id, Generation{event.id, std::move(event.prompt), now_ns_})
          .first->second;
  // The same tokens have other keys in a prompt that is past the switch.
  const bool is_long = limits_.rotary_switch && generation.prompt_length > limits_.rotary_switch;
  if (limits_.is_packed && generation.prompt.cache_salt)
    generation.table.salt = (is_long ? "long " : "short ") + *generation.prompt.cache_salt;
  if (generation.prompt.deadline_ns != 0)
    deadlines_.emplace(generation.prompt.deadline_ns, event.id);
  waiting_.emplace(generation.place(), &generation);
}

void GenerationScheduler::on(const Left& event) {
  if (const auto found = generations_.find(event.id); found != generations_.end())
    end(found->second, event.error);
}

void GenerationScheduler::on(const Slowed& event) {
  if (const auto found = generations_.find(event.id); found != generations_.end())
    found->second.is_slow = true;
}

void GenerationScheduler::on(const Masked& event) {
  const auto found = generations_.find(event.id);
  if (found == generations_.end()) return;
  found->second.awaits_mask = false;
  found->second.is_slow = event.is_still_slow;
}

void GenerationScheduler::on(const Stepped& event) {
  const auto flight = flights_.find(event.microbatch);
  if (flight == flights_.end()) return;
  const Microbatch microbatch = std::move(flights_.extract(flight).mapped());
  if (microbatch.phase != Phase::decoder) return take_source(microbatch, event);
  Replica& replica = replicas_[microbatch.replica];
  --replica.in_flight;
  std::size_t sampled = 0;
  std::size_t tokens = 0;
  for (const Row& row : microbatch.rows) {
    if (event.tokens)
      take_tokens(row, std::span(*event.tokens).subspan(sampled, row.samplings.size()), replica);
    else if (Generation* generation = owner_of(row))
      recover(*generation, event.tokens.error(),
              microbatch.rows.size() == 1 && row.guesses.empty());
    sampled += row.samplings.size();
    tokens += row.tokens.size();
  }
  if (event.tokens && sampled == tokens && event.busy_ns > 0)
    replica.times.note(tokens, event.busy_ns);
}

void GenerationScheduler::take_tokens(const Row& row, std::span<const std::int64_t> tokens,
                                      Replica& replica) {
  std::size_t stored = row.past_length + row.tokens.size() + 1 - std::max(tokens.size(), 1UZ);
  for (Generation* generation = owner_of(row); generation != nullptr;
       generation = owner_of(row), ++stored) {
    // Its filter may have failed on a copy. Run as a real token, it gets its own error.
    if (!tokens.empty() && tokens.size() <= row.guesses.size() && tokens.front() < 0)
      return drop_guesses(*generation, stored - 1);
    generation->stored = stored;
    replica.blocks.share(generation->table, std::span(generation->prompt.tokens).first(stored));
    if (tokens.empty()) return;
    take_token(*generation, tokens.front());
    tokens = tokens.subspan(1);
    if (tokens.empty()) return;
  }
}

void GenerationScheduler::on(const Restarted& event) {
  if (event.rings.epoch <= rings_.epoch) return;
  flights_.clear();
  for (Replica& replica : replicas_) {
    while (!replica.running.empty()) {
      Generation& generation = *replica.running.begin()->second;
      if ((generation.sent > generation.stored || generation.source == Source::encoding) &&
          ++generation.fruitless_starts > max_fruitless_starts)
        end(generation, Error(ErrorKind::unavailable, "the ranks keep being lost"));
      else
        suspend(generation);
    }
  }
  std::erase_if(actions_,
                [](const Action& action) { return std::holds_alternative<Release>(action); });
  rings_ = event.rings;
  has_rings_ = true;
  replicas_.clear();
  const Capacity capacity{static_cast<std::uint32_t>(rings_.max_sequences),
                          static_cast<std::uint32_t>(limits_.max_context), rings_.cache_tokens};
  const CacheSizes sizes =
      limits_.is_packed ? cache_sizes(limits_.needs, limits_.max_tokens, capacity) : CacheSizes();
  for (const std::size_t depth : rings_.depths) {
    replicas_.emplace_back(
        depth, BlockAllocator(sizes, limits_.needs.window), BlockAllocator({sizes.source_blocks}),
        StepTimes(limits_.speculation.token_cost, limits_.speculation.draft_cost));
  }
}

void GenerationScheduler::take_token(Generation& generation, std::int64_t token) {
  Prompt& prompt = generation.prompt;
  if (token < 0) {
    return end(generation,
               Error(ErrorKind::node_failed,
                     fmt::format(
                         "the logits after {} tokens are NaN or infinite, so no token can be "
                         "picked; if the model is a 16-bit export, try a 32-bit one; on a GPU, try "
                         "--cache-type fp32",
                         prompt.tokens.size())));
  }
  if (prompt.tokens.size() == generation.prompt_length) {
    totals_.prompt_tokens += generation.prompt_length + prompt.source_length;
    totals_.prefix_hit_tokens += generation.cached_tokens = generation.hit_tokens;
  }
  check_guess(generation, token);
  prompt.tokens.push_back(token);
  generation.turn = ++counter_;
  generation.is_suspect = false;
  generation.fruitless_starts = 0;
  Finish finish = --prompt.max_tokens == 0 || prompt.tokens.size() >= limits_.max_context
                      ? Finish::length
                      : Finish::not_yet;
  if (std::ranges::contains(prompt.stop_tokens, token)) finish = Finish::stop;
  generation.awaits_mask = generation.is_slow && finish == Finish::not_yet;
  actions_.emplace_back(
      Emit{generation.id,
           {token, finish, generation.cached_tokens, generation.queue_ns.value_or(0)},
           generation.awaits_mask});
  if (finish != Finish::not_yet) return end(generation, std::nullopt);

  Replica& replica = replicas_[generation.replica.value_or(0)];
  while (limits_.is_packed && generation.replica &&
         !replica.blocks.grow(generation.table, prompt.tokens.size())) {
    ++totals_.pauses;
    Generation& last = *replica.running.rbegin()->second;
    last.was_paused = true;
    suspend(last);
  }
}

// A packed microbatch is never run again as it was: later ones have built on it.
void GenerationScheduler::recover(Generation& generation, const Error& error, bool was_alone) {
  // Only a restart loses caches that a live incarnation needs, and its event follows.
  if (error.kind() == ErrorKind::no_sequence) {
    has_rings_ = false;
    return;
  }
  if (was_alone || is_transient(error.kind()) || error.kind() == ErrorKind::model_changed)
    return end(generation, error);
  generation.is_suspect = true;
  suspend(generation);
}

// It gives up its caches, and waits to have them rebuilt from its tokens.
void GenerationScheduler::suspend(Generation& generation) {
  waiting_.emplace(generation.place(), &generation);
  if (!generation.replica) return;
  Replica& replica = replicas_[*generation.replica];
  const std::uint64_t incarnation = generation.incarnation;
  replica.running.erase(generation.place());
  drop_guesses(generation, generation.stored);
  replica.blocks.release(generation.table);
  replica.source_blocks.release(generation.source_table);
  if (!limits_.is_packed)
    actions_.emplace_back(Release{generation.id, *generation.replica, incarnation});
  generation.replica.reset();
  generation.incarnation = generation.turn = 0;
  generation.sent = generation.stored = generation.hit_tokens = 0;
}

void GenerationScheduler::end(Generation& generation, std::optional<Error> error) {
  const GenerationId id = generation.id;
  if (error) actions_.emplace_back(Fail{id, *std::move(error)});
  suspend(generation);
  waiting_.erase(generation.place());
  deadlines_.erase({generation.prompt.deadline_ns, id});
  generations_.erase(id);
}

// Its last token is always computed: the next one comes from there.
void GenerationScheduler::reuse_prefix(Generation& generation, Replica& replica) {
  const std::size_t shared = generation.table.shared * BlockAllocator::block_tokens;
  if (generation.sent != shared || generation.stored != shared) return;
  const Tokens& tokens = generation.prompt.tokens;
  replica.blocks.reuse(generation.table, std::span(tokens).first(tokens.size() - 1));
  generation.sent = generation.stored = generation.table.shared * BlockAllocator::block_tokens;
  generation.hit_tokens += generation.sent - shared;
}

// In order, with no overtaking: a long prompt is not starved by short ones.
void GenerationScheduler::admit() {
  while (!waiting_.empty()) {
    Generation& generation = *waiting_.begin()->second;
    const Tokens& tokens = generation.prompt.tokens;
    // The replica with the least to do for it: what runs there, and what it lacks of the prompt.
    std::multimap<std::size_t, std::uint32_t> by_work;
    for (const auto& [index, replica] : std::views::enumerate(replicas_)) {
      if (replica.running.size() >= rings_.max_sequences) continue;
      const std::size_t cached =
          replicas_.size() > 1 ? replica.blocks.cached_blocks(generation.table.salt, tokens) : 0;
      by_work.emplace(
          8 * replica.running.size() + tokens.size() / BlockAllocator::block_tokens - cached,
          index);
    }
    for (const std::uint32_t index : by_work | std::views::values) {
      Replica& replica = replicas_[index];
      reuse_prefix(generation, replica);
      // One that has been paused leaves each of the others a block, lest it be paused again at
      // once.
      const std::size_t spare = generation.was_paused ? replica.running.size() : 0;
      if (!limits_.is_packed ||
          (replica.blocks.grow(generation.table, tokens.size(), spare) &&
           replica.source_blocks.grow(generation.source_table, generation.prompt.source_length))) {
        generation.replica = index;
        break;
      }
      replica.blocks.release(generation.table);
      generation.sent = generation.stored = generation.hit_tokens = 0;
    }
    const std::optional<std::size_t> place = generation.replica;
    if (!place) return;
    Replica& replica = replicas_[*place];
    generation.incarnation = ++counter_;
    if (generation.prompt.source_length > 0) generation.source = Source::unsent;
    generation.queue_ns = generation.queue_ns.value_or(now_ns_ - generation.arrived_ns);
    replica.running.insert(waiting_.extract(waiting_.begin()));
  }
}

double GenerationScheduler::token_cost(std::size_t position) const {
  return 1 + limits_.position_cost * static_cast<double>(position);
}

GenerationScheduler::Work GenerationScheduler::find_work(const Replica& replica) const {
  Work work;
  for (Generation* generation : replica.running | std::views::values) {
    if (generation->awaits_mask) continue;
    if (generation->turn != 0) ++work.decoding;
    if (generation->unsent() == 0 || generation->source != Source::stored) continue;
    (generation->turn != 0 ? work.new_tokens : work.prompts).push_back(generation);
    if (generation->turn == 0) {
      work.prompt_cost += static_cast<double>(generation->unsent()) *
                          token_cost(generation->sent + generation->unsent() / 2);
    }
  }
  std::ranges::sort(work.new_tokens, {}, &Generation::turn);
  return work;
}

// One waits at the first stage while another is on its way back, but lengthens the gaps between new
// tokens: by little only in a long ring.
std::size_t GenerationScheduler::spare_microbatches(const Replica& replica, const Work& work) {
  if (replica.encoding > 0) return 0;
  return work.decoding == 0 || (replica.depth >= 4 && !work.prompts.empty()) ? 1 : 0;
}

std::vector<GenerationScheduler::Row> GenerationScheduler::next_packed(Replica& replica) {
  const Work work = find_work(replica);
  // One microbatch a stage holds all the new tokens. Sources fill stages too, and each further
  // microbatch would read all weights once more.
  const std::size_t free_stages = replica.depth - std::min(replica.encoding, replica.depth - 1);
  const std::size_t groups =
      std::clamp(divide_up(work.decoding, limits_.max_rows), free_stages, 2 * replica.depth + 1);
  if (replica.in_flight >= groups + spare_microbatches(replica, work)) return {};
  if (waits_for_draft(replica, work)) return {};
  if (work.new_tokens.empty() && work.prompts.empty()) return next_guessed(replica, work);

  std::vector<Row> rows;
  double cost = 0;
  std::size_t share = std::min(divide_up(work.decoding, groups), limits_.max_rows);
  // Every other microbatch at least has a place for a prompt's first token.
  replica.sent_prompt = !work.prompts.empty() && !replica.sent_prompt;
  if (replica.sent_prompt)
    share = work.prompts.front()->is_suspect ? 0 : std::min(share, limits_.max_rows - 1);
  share = std::min(share, work.new_tokens.size());
  std::size_t spare_rows = limits_.max_rows + limits_.speculation.spare_rows - share;
  for (Generation* generation : work.new_tokens | std::views::take(share)) {
    const std::size_t count = choose_run(*generation, replica, work, 1 + spare_rows);
    spare_rows -= count - 1;
    cost += token_cost(generation->sent);
    rows.push_back(take_row(*generation, count));
  }

  // With no stream to hold up, chunks are as large as still gives each stage several.
  const auto most = static_cast<double>(limits_.max_tokens);
  double budget =
      replica.depth == 1 ? most : work.prompt_cost / static_cast<double>(4 * replica.depth);
  if (work.decoding > 0) budget = 2.5 * cost;
  budget = std::max(std::min(budget, most), limits_.least_budget);
  std::size_t tokens = rows.size();
  for (Generation* generation : work.prompts) {
    if (generation->is_suspect && !rows.empty()) break;
    const bool has_prompt = tokens > rows.size();
    if (rows.size() == limits_.max_rows + 1 || tokens == limits_.max_tokens ||
        (has_prompt && cost >= budget))
      break;
    reuse_prefix(*generation, replica);
    const double each = token_cost(generation->sent);
    const std::size_t room = std::min(
        {generation->unsent(), limits_.max_tokens - tokens,
         static_cast<std::size_t>(std::max((budget - cost) / each, has_prompt ? 1.0 : 4.0))});
    const std::size_t count = replica.blocks.run_length(generation->table, generation->sent, room);
    if (count == generation->unsent() && rows.size() == limits_.max_rows) break;
    cost += each * static_cast<double>(count);
    tokens += count;
    rows.push_back(take_row(*generation, count));
    if (generation->is_suspect || (count == room && generation->unsent() > 0)) break;
  }
  return rows;
}

// A generation that is rebuilt takes the same steps as at first.
std::vector<GenerationScheduler::Row> GenerationScheduler::next_plain(Replica& replica) {
  const Work work = find_work(replica);
  if (replica.in_flight >= 2 * replica.depth || (work.prompts.empty() && work.new_tokens.empty()))
    return {};
  const bool takes_prompt =
      work.new_tokens.empty() || (!work.prompts.empty() && !replica.sent_prompt);
  replica.sent_prompt = takes_prompt;
  Generation& generation = *(takes_prompt ? work.prompts : work.new_tokens).front();
  return {take_row(generation, generation.sent == 0
                                   ? std::min(generation.prompt_length, limits_.max_tokens)
                                   : 1)};
}

GenerationScheduler::Row GenerationScheduler::take_row(Generation& generation, std::size_t count) {
  const std::size_t first = std::exchange(generation.sent, generation.sent + count);
  const std::size_t sampled =
      generation.unsent() > 0 ? 0 : std::min(count, generation.sent_guesses() + 1);
  Row row = generation.row(first, count, sampled);
  replicas_[generation.replica.value_or(0)].blocks.begin_run(
      generation.table, first, count, generation.prompt.tokens.size() - 1, row.places);
  return row;
}

GenerationScheduler::Row GenerationScheduler::Generation::row(std::size_t first, std::size_t count,
                                                              std::size_t sampled) const {
  const std::size_t known = prompt.tokens.size();
  const std::size_t end = first + count;
  Row made{id, incarnation, first, prompt_length, {}, table.blocks};
  made.places = {.source_blocks = source_table.blocks, .source_length = prompt.source_length};
  made.guesses.assign_range(std::span(guesses.tokens()).first(end - std::min(end, known)));
  for (std::size_t position = first; position < end; ++position)
    made.tokens.push_back(position < known ? prompt.tokens[position]
                                           : made.guesses[position - known]);
  for (std::size_t position = end + 1 - sampled; position <= end; ++position)
    made.samplings.emplace_back(prompt.sampling).set_position(static_cast<std::uint32_t>(position));
  return made;
}

}  // namespace stagepipe
