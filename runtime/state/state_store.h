#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>

#include "proto/control.pb.h"
#include "base/correlation_id.h"
#include "tensor/value_map.h"

namespace stagepipe {

// What a stage keeps for each sequence. One thread uses it; any may read its counts.
//
// A microbatch's state outputs are kept whole, and each of its sequences points at a row of them,
// in which its own tokens come last. So while the same sequences step together, nothing is copied.
class StateStore {
 public:
  using Steps = google::protobuf::RepeatedPtrField<proto::SequenceStep>;

  StateStore(proto::StateLayout layout, std::shared_ptr<Pool> pool)
      : layout_(std::move(layout)), pool_(std::move(pool)) {}

  // Adds the state inputs for these steps. Throws `no_sequence` if one has none here.
  void lend(const Steps& steps, ValueMap& values);

  // Takes the state out of `values` again after the run, and for a decoder leaves only the tokens.
  void keep(const proto::Itinerary& itinerary, ValueMap& values);

  // Forgets these incarnations, and leaves later ones alone.
  void drop(const Steps& steps);

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t sequence_count() const { return sequence_count_; }

 private:
  class Batch;
  struct Entry {
    std::uint64_t incarnation = 0;
    std::shared_ptr<const Batch> batch;
    std::size_t row = 0;
    std::int64_t length = 0;
  };

  [[nodiscard]] const Entry& entry_for(const proto::SequenceStep& step) const;
  [[nodiscard]] Value gather(int pair, const std::vector<const Entry*>& rows,
                             const Shape& shape) const;
  void check_next(const proto::StateLayout::Pair& pair, const Value& next, int rows) const;

  proto::StateLayout layout_;
  std::shared_ptr<Pool> pool_;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<std::uint64_t> sequence_count_ = 0;
  std::unordered_map<CorrelationId, Entry> entries_;
};

}  // namespace stagepipe
