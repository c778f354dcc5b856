#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/correlation_id.h"
#include "base/error.h"
#include "coordinator/dispatch/window.h"

namespace stagepipe {

enum class RequestId : std::uint64_t {};

// Decides which rows of which requests enter which ring, and when. Each request gets exactly one
// Reply. Owns no thread, socket or clock: the same events always give the same actions.
class Scheduler {
 public:
  struct Traits {
    std::size_t rows = 1;
    std::string merge_key;  // Rows with equal keys may share a microbatch. Empty: it goes whole.
    std::uint64_t priority = 0;    // 1 is the most urgent, and 0 comes after all others.
    std::int64_t deadline_ns = 0;  // 0: none.

    // For a sequence's step. That is never run again after an error.
    std::optional<std::uint32_t> replica;
    // If not 0, it needs what the rings of that Attached hold, counted from 1. It never enters
    // others, but fails as `no_sequence`.
    std::uint64_t epoch = 0;
  };
  struct Ring {
    std::size_t depth = 1;
    double rate = 1;
  };

  struct Submitted {
    RequestId request{};
    Traits traits;
  };
  struct Cancelled {
    RequestId request{};
  };
  struct Finished {
    CorrelationId microbatch;
    std::optional<Error> error;
    std::int64_t busiest_ns = 0;  // See Window::note.
    std::int64_t travel_ns = 0;
  };
  struct Attached {
    std::vector<Ring> rings;
    std::size_t max_batch = 0;
  };
  struct Paused {};  // No further microbatch enters these rings.
  struct Detached {  // What was in the rings will run again.
    bool crashed = false;
  };
  struct Refused {  // Fails every request: now, and until new rings are attached or else for good.
    Error error;
    bool for_good = true;
  };
  struct Tick {};
  using Event =
      std::variant<Submitted, Cancelled, Finished, Attached, Paused, Detached, Refused, Tick>;

  struct Piece {
    RequestId request{};
    std::size_t first_row = 0;
    std::size_t rows = 1;
  };
  struct Dispatch {
    CorrelationId microbatch;  // Never used before.
    std::uint32_t replica = 0;
    std::vector<Piece> pieces;
  };
  struct Collect {  // The result that has just finished holds this piece, from `row` on.
    Piece piece;
    std::size_t row = 0;
  };
  struct Reply {
    RequestId request{};
    std::optional<Error> error;  // If none, all its pieces have been collected.
  };
  struct Abandon {  // Nobody waits for it. It still finishes.
    CorrelationId microbatch;
  };
  using Action = std::variant<Dispatch, Collect, Reply, Abandon>;

  [[nodiscard]] std::vector<Action> handle(Event event, std::int64_t now_ns);

  [[nodiscard]] std::size_t in_rings() const { return flights_.size(); }
  [[nodiscard]] std::size_t waiting() const { return waiting_.size() + alone_.size(); }
  [[nodiscard]] std::size_t window() const;
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }

  // Why a request would be refused now.
  [[nodiscard]] std::optional<Error> refusal() const;

 private:
  // How a piece is tried. A merged microbatch that fails is run again piece by piece. One that was
  // refused memory may have been crowded out, and one that was in two crashes may be their cause:
  // those get all the rings to themselves.
  enum class Isolation : std::uint8_t { any, unmerged, alone };

  struct Entry {
    Traits traits;
    std::size_t rows_left = 0;
    int crashes = 0;
    int crashes_alone = 0;
  };
  struct Waiting {
    Piece piece;
    Isolation isolation = Isolation::any;
  };
  struct Flight {
    std::uint32_t replica = 0;
    std::vector<Piece> pieces;
    Isolation isolation = Isolation::any;
  };
  struct RingState {
    Window window;
    double rate = 1;
    std::size_t in_ring = 0;
  };
  using Place = std::tuple<std::uint64_t, RequestId, std::size_t>;  // Urgency, arrival, first row.
  using Line = std::map<Place, Waiting>;

  void on(Submitted event);
  void on(const Cancelled& event);
  void on(const Finished& event);
  void on(const Attached& event);
  void on(const Paused& /*event*/) { paused_ = true; }
  void on(const Detached& event);
  void on(const Refused& event);
  void on(const Tick& /*event*/) {}

  void enqueue(const Piece& piece, Isolation isolation);
  void reply(RequestId request, std::optional<Error> error);
  void fail_if_outdated(RequestId request);
  void fill_rings();
  [[nodiscard]] std::optional<std::uint32_t> ring_with_room(
      std::optional<std::uint32_t> wanted) const;
  [[nodiscard]] std::vector<Piece> take_batch(Line::iterator first);
  void dispatch(Flight flight);

  std::size_t max_batch_ = 0;
  std::vector<RingState> rings_;
  std::uint64_t epoch_ = 0;
  bool paused_ = false;
  std::optional<Refused> refused_;
  std::unordered_map<RequestId, Entry> entries_;
  std::size_t open_rows_ = 0;
  std::set<std::pair<std::int64_t, RequestId>> deadlines_;
  Line waiting_;
  Line alone_;
  std::map<std::uint64_t, Flight> flights_;
  std::uint64_t microbatch_count_ = 0;
  std::vector<Action> actions_;
};

}  // namespace stagepipe
