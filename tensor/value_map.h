#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <unordered_map>

#include "tensor/value.h"

namespace stagepipe {

// The values that are alive in a stage. One thread uses it; any thread may read its byte counts.
class ValueMap {
 public:
  // Takes the buffer, and drops the value that `id` had.
  void insert(ValueId id, Value value);

  // Inserts each.
  void extend(NumberedValues values);

  // Lends the value until `id` is removed or replaced. Null if there is none.
  [[nodiscard]] const Value* get(ValueId id) const;

  // Hands the value on; its buffer returns to the pool when dropped.
  std::optional<Value> remove(ValueId id);

  // Hands all values on, in order of id.
  NumberedValues remove_all();

  [[nodiscard]] std::size_t size() const { return values_.size(); }

  // Switching on counts what the map holds now, and starts the peak there.
  // While it is off, both counts are 0.
  void set_profiling(bool on);
  [[nodiscard]] std::size_t current_bytes() const { return current_bytes_; }
  [[nodiscard]] std::size_t peak_bytes() const { return peak_bytes_; }

 private:
  void account(std::size_t added_bytes, std::size_t removed_bytes);

  std::unordered_map<ValueId, Value> values_;
  bool profiling_ = false;
  std::atomic<std::size_t> current_bytes_ = 0;
  std::atomic<std::size_t> peak_bytes_ = 0;
};

}  // namespace stagepipe
