#include "runtime/state/state_store.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {

const StateStore::Entry& StateStore::entry_for(const proto::SequenceStep& step) const {
  const CorrelationId id = CorrelationId::from_saved(step.sequence());
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.incarnation != step.incarnation() ||
      found->second.length != step.past_length()) {
    fail(ErrorKind::no_sequence, "the state of sequence {} was lost with a rank; start it again",
         id.to_string());
  }
  return found->second;
}

Value StateStore::initial_value(const proto::StateLayout::Pair& pair) const {
  Value value{static_cast<DataType>(pair.type()),
              {pair.initial_shape().begin(), pair.initial_shape().end()}};
  value.bytes = pool_->allocate(tensor_bytes(value.type, element_count(value.shape).value_or(0)));
  std::ranges::fill(value.bytes.span(), std::byte{0});
  return value;
}

void StateStore::lend(const proto::SequenceStep& step, ValueMap& values) {
  for (const auto& [index, pair] : std::views::enumerate(layout_.pairs())) {
    Value value =
        step.start() || pair.only_shape() ? initial_value(pair) : entry_for(step).values[index];
    if (pair.only_shape()) {
      value.shape[pair.length_axis()] = step.past_length();
      value.bytes =
          untouched_zeros(tensor_bytes(value.type, element_count(value.shape).value_or(0)));
    }
    values.insert(ValueId{pair.input()}, std::move(value));
  }
}

void StateStore::check_next(const proto::StateLayout::Pair& pair, const Value& next,
                            std::uint32_t length) const {
  Shape wanted(pair.initial_shape().begin(), pair.initial_shape().end());
  const bool grows = pair.length_axis() >= 0 && next.shape.size() == wanted.size();
  if (grows) wanted[pair.length_axis()] = next.shape[pair.length_axis()];
  if (next.shape != wanted) {
    fail(ErrorKind::invalid,
         "state {} would become {}, and not {}; a sequence has a batch of 1, and --shape with a 0 "
         "marks an axis that grows",
         quote(pair.name()), format_shape(next.shape), format_shape(wanted));
  }
  if (grows && std::cmp_greater(wanted[pair.length_axis()], layout_.max_length())) {
    fail(ErrorKind::invalid, "state {} would grow to a length of {}, past --max-context {}",
         quote(pair.name()), wanted[pair.length_axis()], layout_.max_length());
  }
  if (layout_.is_decoder() && grows && std::cmp_not_equal(wanted[pair.length_axis()], length)) {
    fail(ErrorKind::node_failed,
         "cache {} keeps {} of {} tokens, and a cache that drops tokens is not supported; keep "
         "--max-context within it",
         quote(pair.name()), wanted[pair.length_axis()], length);
  }
}

void StateStore::keep(const proto::SequenceStep& step, ValueMap& values) {
  Entry entry{step.incarnation(), step.past_length() + step.token_count()};
  for (const proto::StateLayout::Pair& pair : layout_.pairs()) {
    values.remove(ValueId{pair.input()});
    Value& next = entry.values.emplace_back();
    if (pair.is_source()) next = entry_for(step).values[entry.values.size() - 1];
    if (pair.only_shape() || pair.is_source()) continue;
    next = values.remove(ValueId{pair.output()}).value_or(Value());
    check_next(pair, next, entry.length);
  }
  replace(step, std::move(entry));
}

void StateStore::keep_source(const proto::SequenceStep& step, ValueMap& values) {
  Entry entry{step.incarnation()};
  for (const proto::StateLayout::Pair& pair : layout_.pairs()) {
    entry.values.push_back(pair.is_source()
                               ? values.remove(ValueId{pair.output()}).value_or(Value())
                               : initial_value(pair));
  }
  replace(step, std::move(entry));
}

void StateStore::replace(const proto::SequenceStep& step, Entry entry) {
  drop(step);
  if (step.end() || std::ranges::all_of(layout_.pairs(), &proto::StateLayout::Pair::only_shape))
    return;
  const auto [kept, is_new] =
      entries_.emplace(CorrelationId::from_saved(step.sequence()), std::move(entry));
  if (!is_new) return;
  for (const Value& value : kept->second.values) bytes_ += value.bytes.size();
  sequence_count_ = entries_.size();
}

void StateStore::drop(const proto::SequenceStep& step) {
  const auto found = entries_.find(CorrelationId::from_saved(step.sequence()));
  if (found == entries_.end() || found->second.incarnation > step.incarnation()) return;
  for (const Value& value : found->second.values) bytes_ -= value.bytes.size();
  entries_.erase(found);
  sequence_count_ = entries_.size();
}

}  // namespace stagepipe
