#include "coordinator/generation/generation_scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace stagepipe {

std::size_t GenerationScheduler::Microbatch::width() const {
  return std::ranges::max(rows |
                          std::views::transform([](const Row& row) { return row.tokens.size(); }));
}

std::vector<GenerationScheduler::Action> GenerationScheduler::handle(Event event) {
  std::visit([&](auto& happened) { on(std::move(happened)); }, event);
  admit();
  for (std::uint32_t replica = 0; replica < depths_.size(); ++replica) {
    send_groups(replica);
    send_prompts(replica);
  }
  return std::exchange(actions_, {});
}

void GenerationScheduler::on(Began event) {
  if (waiting_.size() >= limits_.max_waiting) {
    actions_.emplace_back(
        Fail{event.id,
             {ErrorKind::unavailable,
              "the queue is full (--max-queued-requests, --max-sequences); try again later"}});
  } else {
    waiting_.emplace(event.id, std::move(event.prompt));
  }
}

void GenerationScheduler::on(const Left& event) {
  if (waiting_.erase(event.id) == 0 && !running_.contains(event.id)) return;
  actions_.emplace_back(Fail{event.id, {ErrorKind::unavailable, "the client has left"}});
  if (running_.contains(event.id)) end(event.id);
}

void GenerationScheduler::on(const Stepped& event) {
  const std::vector<Row> rows = std::move(flights_.extract(event.step).mapped().step.rows);
  for (const auto& [index, row] : std::views::enumerate(rows)) {
    const auto found = running_.find(row.id);
    if (found == running_.end() || found->second.incarnation != row.incarnation) continue;
    if (!event.tokens) {
      recover(row.id, event.tokens.error(), rows.size() == 1);
    } else if (row.sampling) {
      take_token(row.id, event.tokens->at(index));
    }
  }
}

void GenerationScheduler::take_token(GenerationId id, std::int64_t token) {
  Generation& generation = running_.at(id);
  Prompt& prompt = generation.prompt;
  prompt.tokens.push_back(token);
  generation.is_decoding = true;
  generation.ready_since = ++counter_;
  generation.fruitless_rebuilds = 0;
  Finish finish = --prompt.max_tokens == 0 || prompt.tokens.size() >= limits_.max_context
                      ? Finish::length
                      : Finish::not_yet;
  if (std::ranges::contains(prompt.stop_tokens, token)) finish = Finish::stop;
  actions_.emplace_back(Emit{id, token, finish});
  if (finish != Finish::not_yet) end(id);
}

// Its tokens so far become its prompt, which runs alone: so a fault of another row cannot recur.
void GenerationScheduler::recover(GenerationId id, const Error& error, bool was_alone) {
  constexpr int max_rebuilds = 8;
  Generation& generation = running_.at(id);
  const bool is_final =
      error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::model_changed;
  if (is_final || (was_alone && error.kind() != ErrorKind::no_sequence) ||
      ++generation.fruitless_rebuilds > max_rebuilds) {
    actions_.emplace_back(Fail{id, error.kind() == ErrorKind::no_sequence
                                       ? Error(ErrorKind::unavailable, "the ranks keep being lost")
                                       : error});
    end(id);
    return;
  }
  generation.incarnation = ++counter_;
  generation.fed = 0;
  generation.is_decoding = false;
}

void GenerationScheduler::end(GenerationId id) {
  const Generation generation = std::move(running_.extract(id).mapped());
  actions_.emplace_back(Release{id, generation.replica, generation.incarnation});
}

void GenerationScheduler::admit() {
  if (waiting_.empty()) return;
  std::vector<std::size_t> counts(depths_.size());
  for (const auto& [id, generation] : running_) ++counts[generation.replica % counts.size()];
  while (!waiting_.empty()) {
    const auto emptiest = std::ranges::min_element(counts);
    if ((*emptiest)++ >= limits_.max_sequences) return;
    auto next = waiting_.extract(waiting_.begin());
    running_.emplace(next.key(),
                     Generation{std::move(next.mapped()),
                                static_cast<std::uint32_t>(emptiest - counts.begin()), ++counter_});
  }
}

// About one chunk's work a stage at most, so that a group never waits behind more. Prompts take
// turns. Short ones go several at once, lest groups spend many steps half empty.
void GenerationScheduler::send_prompts(std::uint32_t replica) {
  const auto unsent = [&](GenerationId id) {
    return running_.at(id).prompt.tokens.size() - running_.at(id).fed;
  };
  std::vector<GenerationId> ids = running_on(replica);
  std::erase_if(ids, [&](GenerationId id) { return running_.at(id).is_decoding; });
  std::ranges::stable_sort(ids, {}, [&](GenerationId id) { return running_.at(id).ready_since; });
  for (const GenerationId id : ids) {
    while (unsent(id) > 0 &&
           prompt_work_in_flight(replica) < depths_[replica] * limits_.chunk_tokens) {
      if (may_share_prompt(id)) {
        if (send_short_prompts(replica, ids)) continue;
        return;
      }
      running_.at(id).ready_since = ++counter_;
      const Generation& generation = running_.at(id);
      const std::size_t as_at_first = generation.fed == 0 ? generation.prompt_length : 1;
      send(replica, {take_row(id, limits_.whole_prompts ? as_at_first : limits_.chunk_tokens)},
           true);
    }
  }
}

bool GenerationScheduler::may_share_prompt(GenerationId id) const {
  const Generation& generation = running_.at(id);
  return limits_.can_pad_prompts && generation.fed == 0 && generation.fruitless_rebuilds == 0 &&
         2 * generation.prompt.tokens.size() <= limits_.chunk_tokens;
}

// The first of `ids` that fit one chunk. While every stage has a prompt, they wait until they fill
// it.
bool GenerationScheduler::send_short_prompts(std::uint32_t replica, std::vector<GenerationId> ids) {
  std::erase_if(ids, [&](GenerationId id) { return !may_share_prompt(id); });
  std::size_t count = 0;
  std::size_t width = 0;
  for (; count < std::min(ids.size(), limits_.max_rows); ++count) {
    width = std::max(width, running_.at(ids[count]).prompt.tokens.size());
    if ((count + 1) * width > limits_.chunk_tokens) break;
  }
  const bool is_full = count == limits_.max_rows || (count + 1) * width > limits_.chunk_tokens;
  if (!is_full && in_flight(replica, true) >= depths_[replica]) return false;
  std::vector<Row> rows;
  for (const GenerationId id : ids | std::views::take(count))
    rows.push_back(take_row(id, limits_.chunk_tokens));
  send(replica, std::move(rows), true);
  return true;
}

void GenerationScheduler::send_groups(std::uint32_t replica) {
  std::vector<GenerationId> ready = running_on(replica);
  std::erase_if(ready, [&](GenerationId id) { return !running_.at(id).is_decoding; });
  const std::size_t groups =
      std::max(depths_[replica], (ready.size() + limits_.max_rows - 1) / limits_.max_rows);
  const std::size_t group_rows = (ready.size() + groups - 1) / groups;
  std::erase_if(ready, [&](GenerationId id) {
    return running_.at(id).fed == running_.at(id).prompt.tokens.size();
  });
  std::ranges::sort(ready, {}, [&](GenerationId id) { return running_.at(id).ready_since; });

  while (!ready.empty() && in_flight(replica, false) < groups) {
    std::vector<Row> rows;
    const std::size_t length = running_.at(ready.front()).fed;
    std::erase_if(ready, [&](GenerationId id) {
      if (rows.size() == group_rows || (!limits_.can_pad && running_.at(id).fed != length))
        return false;
      rows.push_back(take_row(id, 1));
      return true;
    });
    // In the same order as last time, their caches need no copy.
    std::ranges::sort(rows, {}, &Row::id);
    send(replica, std::move(rows), false);
  }
}

GenerationScheduler::Row GenerationScheduler::take_row(GenerationId id, std::size_t max_tokens) {
  Generation& generation = running_.at(id);
  const Tokens& tokens = generation.prompt.tokens;
  Row row{id, generation.incarnation, generation.fed,
          tokens | std::views::drop(generation.fed) | std::views::take(max_tokens) |
              std::ranges::to<Tokens>()};
  generation.fed += row.tokens.size();
  if (generation.fed == tokens.size())
    row.sampling.emplace(generation.prompt.sampling)
        .set_position(static_cast<std::uint32_t>(tokens.size()));
  return row;
}

void GenerationScheduler::send(std::uint32_t replica, std::vector<Row> rows, bool is_prompt) {
  const Microbatch step{++counter_, replica, std::move(rows)};
  flights_.emplace(step.number, Flight{step, is_prompt});
  actions_.emplace_back(step);
}

std::vector<GenerationId> GenerationScheduler::running_on(std::uint32_t replica) const {
  std::vector<GenerationId> ids;
  for (const auto& [id, generation] : running_) {
    if (generation.replica % depths_.size() == replica) ids.push_back(id);
  }
  return ids;
}

// In tokens. Reading the weights costs about as much as a quarter of a chunk.
std::size_t GenerationScheduler::prompt_work_in_flight(std::uint32_t replica) const {
  std::size_t tokens = 0;
  for (const Flight& flight : flights_ | std::views::values) {
    if (flight.step.replica == replica && flight.is_prompt)
      tokens += std::max(flight.step.rows.size() * flight.step.width(), limits_.chunk_tokens / 4);
  }
  return tokens;
}

std::size_t GenerationScheduler::in_flight(std::uint32_t replica, bool is_prompt) const {
  return std::ranges::count_if(flights_ | std::views::values, [&](const Flight& flight) {
    return flight.step.replica == replica && flight.is_prompt == is_prompt;
  });
}

}  // namespace stagepipe
