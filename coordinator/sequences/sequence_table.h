#pragma once

#include <deque>
#include <list>
#include <optional>
#include <unordered_map>
#include <variant>
#include <vector>

#include "coordinator/dispatch/scheduler.h"
#include "coordinator/sequences/sequence_mark.h"

namespace stagepipe {

// Which sequences are live and on which replica, and whose turn it is. A sequence has one step in
// the pipeline at a time. Owns no thread, socket or clock.
class SequenceTable {
 public:
  struct Limits {
    std::size_t max_sequences = 1;  // On each replica. Past it, new ones wait for a place.
    std::int64_t idle_ns = 0;       // From its last reply. Then a sequence expires.
  };

  struct Submitted {
    RequestId request{};
    SequenceMark mark;
    std::optional<Error> refusal;  // The queue is full.
  };
  struct Stepped {
    CorrelationId sequence;
    std::optional<ErrorKind> error;
  };
  struct Withdrawn {  // Has no effect once the request has had its Run.
    RequestId request{};
    CorrelationId sequence;
    Error error;
  };
  struct Abandoned {  // It ends after the steps that it has.
    CorrelationId sequence;
  };
  struct Closed {  // No sequence gets a place any more.
    Error error;
  };
  struct Tick {
    std::size_t replicas = 1;
  };
  using Event = std::variant<Submitted, Stepped, Withdrawn, Abandoned, Closed, Tick>;

  struct Place {
    std::uint32_t replica = 0;
    std::uint64_t incarnation = 0;
  };
  struct Run {
    RequestId request{};
    SequenceMark mark;
    Place place;
  };
  struct Release {
    CorrelationId sequence;
    Place place;
  };
  struct Refuse {
    RequestId request{};
    Error error;
  };
  using Action = std::variant<Run, Release, Refuse>;

  SequenceTable(const Limits& limits, std::size_t replicas)
      : limits_(limits), replicas_(replicas) {}

  [[nodiscard]] std::vector<Action> handle(const Event& event, std::int64_t now_ns);
  [[nodiscard]] std::size_t live_count() const;
  [[nodiscard]] bool knows(const CorrelationId& id) const { return sequences_.contains(id); }

 private:
  enum class Fate : std::uint8_t { ended, expired, failed, lost };
  struct Sequence {
    std::deque<std::optional<Submitted>> waiting;  // An empty one is a gap, left by a refused step.
    std::optional<SequenceMark> running;
    std::optional<Place> place;
    bool wants_place = false;
    std::int64_t last_reply_ns = 0;
  };

  void on(const Submitted& event);
  void on(const Stepped& event);
  void on(const Withdrawn& event);
  void on(const Abandoned& event);
  void on(const Closed& event);
  void on(const Tick& event);

  void advance(const CorrelationId& id);
  void end(const CorrelationId& id, Fate fate);
  [[nodiscard]] std::optional<std::uint32_t> free_replica() const;
  [[nodiscard]] Error explain_absence(const CorrelationId& id) const;

  Limits limits_;
  std::size_t replicas_;
  std::int64_t now_ns_ = 0;
  std::optional<Error> closed_;
  std::unordered_map<CorrelationId, Sequence> sequences_;
  std::unordered_map<std::uint32_t, std::size_t> live_by_replica_;
  std::list<CorrelationId> wanting_place_;
  std::uint64_t incarnation_count_ = 0;
  std::unordered_map<CorrelationId, Fate> fates_;
  std::deque<CorrelationId> fates_by_age_;
  std::vector<Action> actions_;
};

}  // namespace stagepipe
