#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/correlation_id.h"
#include "proto/control.pb.h"
#include "tensor/value_map.h"

namespace stagepipe {

// What a stage keeps for each sequence. One thread uses it; any may read its counts.
class StateStore {
 public:
  StateStore(proto::StateLayout layout, std::shared_ptr<Pool> pool)
      : layout_(std::move(layout)), pool_(std::move(pool)) {}

  // Adds the step's state inputs. Throws `no_sequence` if it has none here.
  void lend(const proto::SequenceStep& step, ValueMap& values);
  // Takes the state out of `values` again after the run.
  void keep(const proto::SequenceStep& step, ValueMap& values);
  // Starts a sequence with what the cross phase has left in `values`.
  void keep_source(const proto::SequenceStep& step, ValueMap& values);
  // Forgets this incarnation, and leaves a later one alone.
  void drop(const proto::SequenceStep& step);

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t sequence_count() const { return sequence_count_; }

 private:
  struct Entry {
    std::uint64_t incarnation = 0;
    std::uint32_t length = 0;   // A decoder's.
    std::vector<Value> values;  // One for each pair.
  };

  [[nodiscard]] const Entry& entry_for(const proto::SequenceStep& step) const;
  [[nodiscard]] Value initial_value(const proto::StateLayout::Pair& pair) const;
  void replace(const proto::SequenceStep& step, Entry entry);
  void check_next(const proto::StateLayout::Pair& pair, const Value& next,
                  std::uint32_t length) const;

  proto::StateLayout layout_;
  std::shared_ptr<Pool> pool_;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<std::uint64_t> sequence_count_ = 0;
  std::unordered_map<CorrelationId, Entry> entries_;
};

}  // namespace stagepipe
