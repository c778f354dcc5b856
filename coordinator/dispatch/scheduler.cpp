#include "coordinator/dispatch/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace stagepipe {
namespace {

std::uint64_t urgency(const Scheduler::Traits& traits) {
  return traits.priority - 1;  // 0 wraps to last.
}

}  // namespace

std::vector<Scheduler::Action> Scheduler::handle(Event event, std::int64_t now_ns) {
  actions_.reserve(3);  // What a result brings: it is collected, answered, and the next goes.
  std::visit([&](auto& happened) { on(std::move(happened)); }, event);
  while (!deadlines_.empty() && deadlines_.begin()->first <= now_ns) {
    reply(deadlines_.begin()->second,
          Error(ErrorKind::late, "the request's timeout passed before it was answered"));
  }
  if (!rings_.empty() && !paused_) fill_rings();
  return std::exchange(actions_, {});
}

std::size_t Scheduler::window() const {
  std::size_t total = 0;
  for (const RingState& ring : rings_) total += ring.window.size();
  return total;
}

std::optional<Error> Scheduler::refusal() const {
  return refused_.transform([](const Refused& refused) { return refused.error; });
}

void Scheduler::on(Submitted event) {
  if (refused_) {
    actions_.emplace_back(Reply{event.request, refused_->error});
    return;
  }
  const std::size_t rows = event.traits.rows;
  if (event.traits.deadline_ns != 0) deadlines_.emplace(event.traits.deadline_ns, event.request);
  entries_.emplace(event.request, Entry{std::move(event.traits), rows});
  open_rows_ += rows;
  enqueue({event.request, 0, rows}, Isolation::any);
  fail_if_outdated(event.request);
}

void Scheduler::on(const Cancelled& event) {
  if (entries_.contains(event.request))
    reply(event.request, Error(ErrorKind::cancelled, "the client has left"));
}

void Scheduler::on(const Finished& event) {
  const auto finished =
      flights_.extract(event.microbatch.number() != nullptr ? *event.microbatch.number() : 0);
  if (finished.empty()) return;  // It is from rings that have been detached.
  const Flight& flight = finished.mapped();
  --rings_[flight.replica].in_ring;
  if (!event.error) rings_[flight.replica].window.note(event.busiest_ns, event.travel_ns);

  std::size_t next_row = 0;
  for (const Piece& piece : flight.pieces) {
    const std::size_t row = std::exchange(next_row, next_row + piece.rows);
    const auto entry = entries_.find(piece.request);
    if (entry == entries_.end()) continue;
    if (!event.error) {
      actions_.emplace_back(Collect{piece, row});
      open_rows_ -= piece.rows;
      entry->second.rows_left -= piece.rows;
      if (entry->second.rows_left == 0) reply(piece.request, std::nullopt);
    } else if (flight.pieces.size() > 1) {
      enqueue(piece, Isolation::unmerged);
    } else if (event.error->kind() == ErrorKind::does_not_fit &&
               flight.isolation != Isolation::alone && !entry->second.traits.replica) {
      enqueue(piece, Isolation::alone);
    } else {
      reply(piece.request, event.error);
    }
  }
}

void Scheduler::on(const Attached& event) {
  max_batch_ = event.max_batch;
  for (const Ring& ring : event.rings)
    rings_.push_back({Window(ring.depth, max_batch_ > 1), ring.rate});
  paused_ = false;
  if (refused_ && !refused_->for_good) refused_.reset();
  ++epoch_;
  for (const RequestId request : entries_ | std::views::keys | std::ranges::to<std::set>())
    fail_if_outdated(request);
}

void Scheduler::on(const Detached& event) {
  rings_.clear();
  std::set<RequestId> counted;
  for (const auto& [microbatch, flight] : std::exchange(flights_, {})) {
    for (const Piece& piece : flight.pieces) {
      const auto found = entries_.find(piece.request);
      if (found == entries_.end()) continue;
      Entry& entry = found->second;
      if (event.crashed && counted.insert(piece.request).second)
        ++(flight.isolation == Isolation::alone ? entry.crashes_alone : entry.crashes);
      if (entry.crashes_alone >= 2) {
        reply(
            piece.request,
            Error(
                ErrorKind::failed,
                "a rank crashed twice while running this request alone, so it is not tried again"));
      } else {
        enqueue(piece, entry.crashes >= 2 ? Isolation::alone : flight.isolation);
      }
    }
  }
}

void Scheduler::on(const Refused& event) {
  if (!refused_ || !refused_->for_good) refused_ = event;
  const Error error = refused_->error;
  for (const RequestId request : entries_ | std::views::keys | std::ranges::to<std::set>())
    reply(request, error);
}

void Scheduler::enqueue(const Piece& piece, Isolation isolation) {
  const Place place{urgency(entries_.at(piece.request).traits), piece.request, piece.first_row};
  (isolation == Isolation::alone ? alone_ : waiting_).emplace(place, Waiting{piece, isolation});
}

void Scheduler::reply(RequestId request, std::optional<Error> error) {
  const Entry entry = std::move(entries_.extract(request).mapped());
  open_rows_ -= entry.rows_left;
  deadlines_.erase({entry.traits.deadline_ns, request});
  actions_.emplace_back(Reply{request, std::move(error)});
  if (entry.rows_left == 0) return;
  for (Line* line : {&waiting_, &alone_}) {
    line->erase(line->lower_bound({urgency(entry.traits), request, 0}),
                line->upper_bound({urgency(entry.traits), request, entry.traits.rows}));
  }
  const auto is_awaited = [&](const Piece& piece) { return entries_.contains(piece.request); };
  for (const auto& [microbatch, flight] : flights_) {
    if (std::ranges::contains(flight.pieces, request, &Piece::request) &&
        std::ranges::none_of(flight.pieces, is_awaited)) {
      actions_.emplace_back(Abandon{CorrelationId(microbatch)});
    }
  }
}

void Scheduler::fail_if_outdated(RequestId request) {
  if (const std::uint64_t epoch = entries_.at(request).traits.epoch; epoch != 0 && epoch != epoch_)
    reply(request, Error(ErrorKind::no_sequence, "the ranks were started again"));
}

void Scheduler::fill_rings() {
  if (!flights_.empty() && flights_.begin()->second.isolation == Isolation::alone) return;
  if (!alone_.empty()) {
    if (!flights_.empty()) return;
    const Piece piece = alone_.extract(alone_.begin()).mapped().piece;
    dispatch({ring_with_room(entries_.at(piece.request).traits.replica).value_or(0),
              {piece},
              Isolation::alone});
    return;
  }
  for (auto next = waiting_.begin(); next != waiting_.end() && ring_with_room(std::nullopt);) {
    const std::optional<std::uint32_t> ring =
        ring_with_room(entries_.at(next->second.piece.request).traits.replica);
    if (!ring) {
      ++next;
      continue;
    }
    const Isolation isolation = next->second.isolation;
    dispatch({*ring, take_batch(next), isolation});
    next = waiting_.begin();
  }
}

// Of those with room, the one that would finish it first.
std::optional<std::uint32_t> Scheduler::ring_with_room(std::optional<std::uint32_t> wanted) const {
  std::optional<std::uint32_t> best;
  const auto backlog = [&](std::uint32_t ring) {
    return static_cast<double>(rings_[ring].in_ring + 1) / rings_[ring].rate;
  };
  for (std::uint32_t ring = 0; ring < rings_.size(); ++ring) {
    if (rings_[ring].in_ring >= rings_[ring].window.size() ||
        (wanted && *wanted % rings_.size() != ring))
      continue;
    if (!best || backlog(ring) < backlog(*best)) best = ring;
  }
  return best;
}

// All open rows are spread over the window and one microbatch more, which waits and fills.
std::vector<Scheduler::Piece> Scheduler::take_batch(Line::iterator first) {
  constexpr int max_looked_at = 1024;
  const Waiting taken = first->second;
  auto next = waiting_.erase(first);
  const std::string& key = entries_.at(taken.piece.request).traits.merge_key;
  if (key.empty() || max_batch_ == 0 || taken.isolation != Isolation::any) return {taken.piece};

  const std::size_t wanted = std::clamp((open_rows_ + window()) / (window() + 1), 1UZ, max_batch_);
  std::vector<Piece> pieces{taken.piece};
  if (taken.piece.rows > wanted) {
    pieces.front().rows = wanted;
    enqueue({taken.piece.request, taken.piece.first_row + wanted, taken.piece.rows - wanted},
            Isolation::any);
    return pieces;
  }
  std::size_t rows = taken.piece.rows;
  for (int seen = 0; next != waiting_.end() && rows < wanted && seen < max_looked_at; ++seen) {
    const auto& [piece, isolation] = next->second;
    if (isolation == Isolation::any && rows + piece.rows <= wanted &&
        entries_.at(piece.request).traits.merge_key == key) {
      rows += pieces.emplace_back(piece).rows;
      next = waiting_.erase(next);
    } else {
      ++next;
    }
  }
  return pieces;
}

void Scheduler::dispatch(Flight flight) {
  ++rings_[flight.replica].in_ring;
  actions_.emplace_back(
      Dispatch{CorrelationId(++microbatch_count_), flight.replica, flight.pieces});
  flights_.emplace(microbatch_count_, std::move(flight));
}

}  // namespace stagepipe
