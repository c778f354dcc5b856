#pragma once

#include <atomic>
#include <unordered_set>

#include "base/serial.h"
#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/sequences/sequence_table.h"

namespace stagepipe {

// Carries out the SequenceTable's decisions. Thread-safe.
class Sequences {
 public:
  Sequences(Dispatcher& dispatcher, const SequenceTable::Limits& limits)
      : dispatcher_(dispatcher), table_(limits, dispatcher.depths().size()) {}

  // A deadline counts only until the step is on its way: a step is never left half done.
  // It gets `refusal`, if there is one, unless it is the next step of a live sequence.
  void submit(Request request, const SequenceMark& mark, std::optional<Error> refusal,
              OnResult on_result);

  // Ends it after the steps that it has.
  void abandon(const CorrelationId& sequence);

  // Call it often.
  void tick();

  // Fails the sequences that wait for a place.
  void close(const Error& error);

  // Whether it is live, or has steps that wait.
  [[nodiscard]] bool knows(const CorrelationId& sequence) const;
  [[nodiscard]] std::size_t live_count() const { return live_count_; }
  [[nodiscard]] std::size_t waiting() const { return waiting_count_; }

 private:
  struct Waiting {
    Request request;
    SequenceMark mark;
    OnResult on_result;
  };

  [[nodiscard]] Waiting take(RequestId request);
  void handle(const SequenceTable::Event& event);
  void run(const SequenceTable::Run& run);

  Dispatcher& dispatcher_;
  mutable std::mutex mutex_;  // For the next two.
  SequenceTable table_;
  std::unordered_multiset<CorrelationId> posted_;  // Of the steps that the table has yet to see.
  Serial serial_;                                  // For all below.
  std::unordered_map<RequestId, Waiting> waiting_;
  std::uint64_t submitted_count_ = 0;
  std::atomic<std::size_t> live_count_ = 0;
  std::atomic<std::size_t> waiting_count_ = 0;
};

// A frame that only frees the state of one incarnation.
void release_state(Dispatcher& dispatcher, const CorrelationId& sequence, std::uint32_t replica,
                   std::uint64_t incarnation);

}  // namespace stagepipe
