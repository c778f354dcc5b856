#include "coordinator/sequences/sequence_table.h"

#include <algorithm>
#include <array>
#include <utility>

namespace stagepipe {

std::vector<SequenceTable::Action> SequenceTable::handle(const Event& event, std::int64_t now_ns) {
  now_ns_ = now_ns;
  std::visit([&](const auto& happened) { on(happened); }, event);
  while (!wanting_place_.empty() && (closed_ || free_replica())) {
    const CorrelationId id = wanting_place_.front();
    advance(id);
  }
  return std::exchange(actions_, {});
}

std::size_t SequenceTable::live_count() const {
  std::size_t count = 0;
  for (const auto& [replica, live] : live_by_replica_) count += live;
  return count;
}

void SequenceTable::on(const Submitted& event) {
  // A live sequence's next step is always taken, or those that wait for its place could starve it.
  const auto known = sequences_.find(event.mark.id);
  const bool is_next =
      known != sequences_.end() && known->second.place && known->second.waiting.empty();
  if (event.refusal && !is_next) {
    actions_.emplace_back(Refuse{event.request, *event.refusal});
    // Its client is sending ahead, so the next step may be on its way already.
    if (known != sequences_.end() && !known->second.waiting.empty() && known->second.waiting.back())
      known->second.waiting.emplace_back();
    return;
  }
  Sequence& sequence = sequences_[event.mark.id];
  sequence.waiting.emplace_back(event);
  if (!sequence.wants_place) advance(event.mark.id);
}

void SequenceTable::on(const Stepped& event) {
  Sequence& sequence = sequences_.at(event.sequence);
  const bool was_last = std::exchange(sequence.running, std::nullopt).value_or(SequenceMark()).end;
  sequence.last_reply_ns = now_ns_;
  if (event.error) {
    end(event.sequence, event.error == ErrorKind::no_sequence || is_transient(*event.error)
                            ? Fate::lost
                            : Fate::failed);
  } else if (was_last) {
    end(event.sequence, Fate::ended);
  }
  advance(event.sequence);
}

void SequenceTable::on(const Withdrawn& event) {
  const auto found = sequences_.find(event.sequence);
  if (found == sequences_.end()) return;
  auto& waiting = found->second.waiting;
  const auto step = std::ranges::find_if(waiting, [&](const std::optional<Submitted>& each) {
    return each && each->request == event.request;
  });
  if (step == waiting.end()) return;
  step->reset();
  if (step + 1 == waiting.end()) waiting.pop_back();
  actions_.emplace_back(Refuse{event.request, event.error});
  advance(event.sequence);
}

void SequenceTable::on(const Abandoned& event) {
  const auto found = sequences_.find(event.sequence);
  if (found == sequences_.end()) return;
  found->second.waiting.emplace_back();
  if (!found->second.wants_place) advance(event.sequence);
}

void SequenceTable::on(const Closed& event) { closed_ = event.error; }

void SequenceTable::on(const Tick& event) {
  replicas_ = event.replicas;
  std::vector<CorrelationId> idle;
  for (const auto& [id, sequence] : sequences_) {
    if (sequence.place && !sequence.running && now_ns_ - sequence.last_reply_ns >= limits_.idle_ns)
      idle.push_back(id);
  }
  for (const CorrelationId& id : idle) {
    end(id, Fate::expired);
    advance(id);
  }
}

// Runs its next request, or refuses those that cannot run; and forgets it once it is over.
void SequenceTable::advance(const CorrelationId& id) {
  Sequence& sequence = sequences_.at(id);
  const bool wanted_place = std::exchange(sequence.wants_place, false);
  while (!sequence.running && !sequence.waiting.empty()) {
    const std::optional<Submitted> first = sequence.waiting.front();
    if (!first) {
      sequence.waiting.pop_front();
      if (sequence.place) end(id, Fate::failed);
      continue;
    }
    const Submitted& next = *first;
    if (next.mark.start && !sequence.place && !closed_) {
      const std::optional<std::uint32_t> replica = free_replica();
      sequence.wants_place = !replica;
      if (!replica) break;
      sequence.place = Place{*replica};
      ++live_by_replica_[*replica];
    }
    sequence.waiting.pop_front();
    if (!sequence.place) {
      actions_.emplace_back(Refuse{next.request, closed_.value_or(explain_absence(id))});
      continue;
    }
    if (next.mark.start) sequence.place->incarnation = ++incarnation_count_;
    sequence.running = next.mark;
    actions_.emplace_back(Run{next.request, next.mark, *sequence.place});
  }
  if (sequence.wants_place && !wanted_place) wanting_place_.push_back(id);
  if (wanted_place && !sequence.wants_place)
    wanting_place_.erase(std::ranges::find(wanting_place_, id));
  if (!sequence.place && sequence.waiting.empty()) sequences_.erase(id);
}

void SequenceTable::end(const CorrelationId& id, Fate fate) {
  constexpr std::size_t max_fates = 65536;  // Past it, the oldest count as never started.
  const Place place = std::exchange(sequences_.at(id).place, std::nullopt).value_or(Place());
  --live_by_replica_[place.replica];
  if (fate != Fate::ended) actions_.emplace_back(Release{id, place});
  if (fates_.insert_or_assign(id, fate).second) fates_by_age_.push_back(id);
  for (; fates_by_age_.size() > max_fates; fates_by_age_.pop_front())
    fates_.erase(fates_by_age_.front());
}

std::optional<std::uint32_t> SequenceTable::free_replica() const {
  std::vector<std::size_t> live(replicas_);
  for (const auto& [replica, count] : live_by_replica_) live[replica % replicas_] += count;
  const auto emptiest = std::ranges::min_element(live);
  return *emptiest < limits_.max_sequences ? std::optional<std::uint32_t>(emptiest - live.begin())
                                           : std::nullopt;
}

Error SequenceTable::explain_absence(const CorrelationId& id) const {
  const std::array<std::string, 4> fates{
      "has ended",
      fmt::format("expired after {} s without a request (--sequence-timeout)",
                  static_cast<double>(limits_.idle_ns) / 1e9),
      "was ended by a step that failed", "was lost with a rank"};
  const auto fate = fates_.find(id);
  return {ErrorKind::no_sequence,
          fmt::format("sequence {} {}; begin it with sequence_start", id.to_string(),
                      fate == fates_.end() ? "was never started"
                                           : fates.at(std::to_underlying(fate->second)))};
}

}  // namespace stagepipe
