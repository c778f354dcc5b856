#include "runtime/state/state_store.h"

#include <cstring>

#include <sys/mman.h>

#include "base/error.h"
#include "base/printable.h"
#include "runtime/state/sampling.h"

namespace stagepipe {
namespace {

std::size_t bytes_of(DataType type, const Shape& shape) {
  return tensor_bytes(type, element_count(shape).value_or(0));
}

// Address space only, for a value of which just the shape is read.
Buffer untouched(std::size_t bytes) {
  if (bytes == 0) return {};
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return {std::shared_ptr<void>(start, [bytes](void* mapped) { munmap(mapped, bytes); }),
          {static_cast<std::byte*>(start), bytes}};
}

std::int64_t longest_past(const StateStore::Steps& steps) {
  return std::ranges::max(steps | std::views::transform(&proto::SequenceStep::past_length));
}

}  // namespace

class StateStore::Batch {
 public:
  Batch(std::vector<Value> kept, std::size_t row_count, std::atomic<std::uint64_t>& total)
      : values(std::move(kept)), rows(row_count), total_(total) {
    for (const Value& value : values) total_ += value.bytes.size();
  }
  ~Batch() {
    for (const Value& value : values) total_ -= value.bytes.size();
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  const std::vector<Value> values;  // One for each pair.
  const std::size_t rows;

 private:
  std::atomic<std::uint64_t>& total_;
};

const StateStore::Entry& StateStore::entry_for(const proto::SequenceStep& step) const {
  const CorrelationId id = CorrelationId::from_saved(step.sequence());
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.incarnation != step.incarnation() ||
      (layout_.is_decoder() && std::cmp_not_equal(found->second.length, step.past_length()))) {
    fail(ErrorKind::no_sequence, "the state of sequence {} was lost with a rank; start it again",
         id.to_string());
  }
  return found->second;
}

void StateStore::lend(const Steps& steps, ValueMap& values) {
  std::vector<const Entry*> rows;
  const bool keeps_any =
      !std::ranges::all_of(layout_.pairs(), &proto::StateLayout::Pair::only_shape);
  if (keeps_any && !steps[0].start()) {
    for (const proto::SequenceStep& step : steps) rows.push_back(&entry_for(step));
  }
  const auto is_in_place = [&](std::size_t row) {
    return rows[row]->batch == rows.front()->batch && rows[row]->row == row;
  };
  const bool is_same_batch = !rows.empty() && rows.front()->batch->rows == rows.size() &&
                             std::ranges::all_of(std::views::iota(0UZ, rows.size()), is_in_place);

  for (int index = 0; index < layout_.pairs_size(); ++index) {
    const proto::StateLayout::Pair& pair = layout_.pairs(index);
    Value value{static_cast<DataType>(pair.type()),
                {pair.initial_shape().begin(), pair.initial_shape().end()}};
    if (layout_.is_decoder()) {
      value.shape.front() = steps.size();
      value.shape[pair.length_axis()] = longest_past(steps);
    }
    if (pair.only_shape()) {
      value.bytes = untouched(bytes_of(value.type, value.shape));
    } else if (rows.empty()) {
      value.bytes = pool_->allocate(bytes_of(value.type, value.shape));
      std::ranges::fill(value.bytes.span(), std::byte{0});
    } else {
      value = is_same_batch ? rows.front()->batch->values[index] : gather(index, rows, value.shape);
    }
    values.insert(ValueId{pair.input()}, std::move(value));
  }
}

// `shape` is [rows, heads, length, size]. Shorter rows get zeros in front, which their mask hides.
Value StateStore::gather(int pair, const std::vector<const Entry*>& rows,
                         const Shape& shape) const {
  const auto type = static_cast<DataType>(layout_.pairs(pair).type());
  Value gathered{type, shape, pool_->allocate(bytes_of(type, shape))};
  const std::size_t token_bytes = tensor_bytes(type, shape[3]);
  std::byte* next = gathered.bytes.data();
  for (const Entry* row : rows) {
    const Value& source = row->batch->values[pair];
    const std::size_t own_bytes = row->length * token_bytes;
    for (std::int64_t head = 0; head < shape[1]; ++head) {
      const std::byte* end =
          source.bytes.data() + (row->row * shape[1] + head + 1) * source.shape[2] * token_bytes;
      next = std::fill_n(next, shape[2] * token_bytes - own_bytes, std::byte{0});
      next = std::copy(end - own_bytes, end, next);
    }
  }
  return gathered;
}

void StateStore::check_next(const proto::StateLayout::Pair& pair, const Value& next,
                            int rows) const {
  Shape wanted(pair.initial_shape().begin(), pair.initial_shape().end());
  if (layout_.is_decoder()) wanted.front() = rows;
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
}

void StateStore::keep(const proto::Itinerary& itinerary, ValueMap& values) {
  const Steps& steps = itinerary.steps();
  std::vector<Value> kept(layout_.pairs_size());
  const std::int64_t length =
      longest_past(steps) +
      std::ranges::max(steps | std::views::transform(&proto::SequenceStep::token_count));
  bool keeps_any = false;
  for (auto [pair, next] : std::views::zip(layout_.pairs(), kept)) {
    values.remove(ValueId{pair.input()});
    if (pair.only_shape()) continue;
    next = values.remove(ValueId{pair.output()}).value_or(Value());
    check_next(pair, next, steps.size());
    keeps_any = true;
    if (layout_.is_decoder() && next.shape[pair.length_axis()] != length) {
      fail(ErrorKind::node_failed,
           "cache {} keeps {} of {} tokens, and a sliding window is not supported; keep "
           "--max-context within it",
           quote(pair.name()), next.shape[pair.length_axis()], length);
    }
  }
  if (layout_.has_logits() && !itinerary.keeps_logits()) {
    Value tokens =
        pick_tokens(values.remove(ValueId{layout_.logits()}).value_or(Value()), itinerary, *pool_);
    values.remove_all();
    values.insert(ValueId{layout_.logits()}, std::move(tokens));
  }
  if (!keeps_any) return;

  const auto batch = std::make_shared<const Batch>(std::move(kept), steps.size(), bytes_);
  std::size_t row = 0;
  for (const proto::SequenceStep& step : steps) {
    const CorrelationId id = CorrelationId::from_saved(step.sequence());
    entries_[id] = {step.incarnation(), batch, row++, step.past_length() + step.token_count()};
    if (step.end()) entries_.erase(id);
  }
  sequence_count_ = entries_.size();
}

void StateStore::drop(const Steps& steps) {
  for (const proto::SequenceStep& step : steps) {
    const auto found = entries_.find(CorrelationId::from_saved(step.sequence()));
    if (found != entries_.end() && found->second.incarnation <= step.incarnation())
      entries_.erase(found);
  }
  sequence_count_ = entries_.size();
}

}  // namespace stagepipe
