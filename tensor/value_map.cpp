#include "tensor/value_map.h"

#include <algorithm>
#include <utility>

namespace stagepipe {

void ValueMap::insert(ValueId id, Value value) {
  Value& slot = values_[id];
  account(value.bytes.size(), slot.bytes.size());
  slot = std::move(value);
}

void ValueMap::extend(NumberedValues values) {
  for (auto& [id, value] : values) insert(id, std::move(value));
}

const Value* ValueMap::get(ValueId id) const {
  const auto found = values_.find(id);
  return found == values_.end() ? nullptr : &found->second;
}

std::optional<Value> ValueMap::remove(ValueId id) {
  auto entry = values_.extract(id);
  if (entry.empty()) return std::nullopt;
  account(0, entry.mapped().bytes.size());
  return std::move(entry.mapped());
}

NumberedValues ValueMap::remove_all() {
  NumberedValues all;
  all.reserve(values_.size());
  for (auto& [id, value] : values_) all.push_back({id, std::move(value)});
  values_.clear();
  current_bytes_ = 0;
  std::ranges::sort(all, {}, &NumberedValue::id);
  return all;
}

void ValueMap::set_profiling(bool on) {
  if (on == profiling_) return;
  profiling_ = on;
  current_bytes_ = 0;
  peak_bytes_ = 0;
  for (const auto& [id, value] : values_) account(value.bytes.size(), 0);
}

void ValueMap::account(std::size_t added_bytes, std::size_t removed_bytes) {
  if (!profiling_) return;
  const std::size_t current = current_bytes_ + added_bytes - removed_bytes;
  current_bytes_ = current;
  peak_bytes_ = std::max(peak_bytes_.load(), current);
}

}  // namespace stagepipe
