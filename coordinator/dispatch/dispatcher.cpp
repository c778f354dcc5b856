#include "coordinator/dispatch/dispatcher.h"

#include <future>

#include <spdlog/spdlog.h>

#include "base/clock.h"
#include "base/log_context.h"
#include "base/printable.h"
#include "link/receive_buffers.h"
#include "tensor/rows.h"

namespace stagepipe {
namespace {

// Empty unless all inputs have the same rows, and elements.
std::string merge_key(const NumberedValues& inputs) {
  std::string key;
  for (const auto& [id, value] : inputs) {
    if (value.shape.empty() || value.bytes.size() == 0 ||
        value.shape.front() != inputs.front().value.shape.front())
      return "";
    Shape words = value.shape;
    words.front() = std::to_underlying(id);
    words.push_back(-1);
    key.append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(std::int64_t));
  }
  return key;
}

Error no_room_for_result(bool has_others) {
  if (has_others)
    return {ErrorKind::overloaded,
            "other requests leave no room to put the result together; try again later"};
  return {ErrorKind::does_not_fit,
          "the result is too large to put together; send fewer rows, or raise --max-queued-bytes"};
}

NumberedValues slice_all(NumberedValues values, std::size_t first, std::size_t count) {
  for (NumberedValue& each : values) each.value = slice_rows(each.value, first, count);
  return values;
}

}  // namespace

RequestId Dispatcher::submit(Request request, OnResult on_result) {
  Scheduler::Traits traits{.priority = request.priority,
                           .deadline_ns = request.deadline_ns,
                           .epoch = request.metadata.epoch()};
  if (request.metadata.has_step() || traits.epoch > 0) traits.replica = request.metadata.replica();
  std::unique_lock lock(mutex_);
  if (max_batch_ > 0 && request.may_merge) {
    std::ranges::sort(request.inputs, {}, &NumberedValue::id);
    traits.merge_key = merge_key(request.inputs);
  }
  constexpr std::int64_t max_pieces = 65536;  // Past it, a request goes whole.
  if (!traits.merge_key.empty() && request.inputs.front().value.shape.front() / max_pieces >
                                       static_cast<std::int64_t>(max_batch_))
    traits.merge_key.clear();
  if (!traits.merge_key.empty()) traits.rows = request.inputs.front().value.shape.front();
  const RequestId id{++submitted_count_};
  entries_.emplace(id, Entry{std::move(request), std::move(on_result), traits.rows,
                             !traits.merge_key.empty(), steady_nanoseconds()});
  handle(lock, Scheduler::Submitted{id, std::move(traits)});
  return id;
}

void Dispatcher::cancel(RequestId request) {
  std::unique_lock lock(mutex_);
  handle(lock, Scheduler::Cancelled{request});
}

NumberedValues Dispatcher::run(Request request) {
  std::promise<Result> promise;
  std::future<Result> future = promise.get_future();
  submit(std::move(request), [promise = std::move(promise)](Result result) mutable {
    promise.set_value(std::move(result));
  });
  Result result = future.get();
  if (!result) throw Error(result.error());
  return std::move(result->outputs);
}

void Dispatcher::attach(Connection connection, const proto::Plan& plan, std::size_t max_batch) {
  const auto receive_buffers = std::make_shared<ReceiveBuffers>(std::make_shared<Pool>());
  // Results that callers have not taken yet. Past it, further ones wait on rank 0.
  receive_buffers->credit().set_limits(
      {.bytes = std::min<std::size_t>(pool_->options().limit_bytes / 8, 64_MiB),
       .sure_payloads = 2});
  connection.frames->start(
      {.receive_buffers = receive_buffers,
       .on_message = [this](Message message) { receive(std::move(message)); },
       .on_close = [] {}});  // The control link closes with it, and tells more.
  std::vector<Scheduler::Ring> rings;
  std::vector<std::size_t> working;
  for (const proto::Plan::Stage& stage : plan.stages()) {
    if (stage.replica() < 0 || stage.member() > 0) continue;
    if (stage.replica() == std::ssize(rings)) rings.push_back({.depth = 0, .rate = 1e9});
    ++rings.back().depth;
    working.resize(rings.size());
    if (stage.node_count() > 0) ++working.back();
    rings.back().rate = std::min(
        rings.back().rate, 1 / std::max({stage.estimated_seconds(), stage.send_seconds(), 1e-9}));
  }
  std::unique_lock lock(mutex_);
  connection_ = std::move(connection);
  for (std::size_t& depth : working) depth = std::max(depth, 1UZ);
  rings_ = {scheduler_.epoch() + 1, working, plan.max_sequences(), plan.cache_tokens()};
  const Rings attached = rings_;
  const auto watcher = watcher_;
  max_batch_ = max_batch;
  handle(lock, Scheduler::Attached{std::move(rings), max_batch});
  if (watcher) watcher(attached);
}

Rings Dispatcher::watch(std::function<void(const Rings&)> watcher) {
  const std::scoped_lock lock(mutex_);
  watcher_ = std::move(watcher);
  return rings_;
}

void Dispatcher::detach(Scheduler::Detached how) {
  std::unique_lock lock(mutex_);
  connection_ = {};
  spans_.clear();
  handle(lock, how);
}

void Dispatcher::empty_the_rings(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  handle(lock, Scheduler::Paused{});
  lock.lock();
  rings_emptied_.wait(lock, stop, [&] { return scheduler_.in_rings() == 0; });
}

void Dispatcher::give_up_on(const CorrelationId& microbatch, const Error& error) {
  std::unique_lock lock(mutex_);
  handle(lock, Scheduler::Finished{microbatch, error});
}

void Dispatcher::refuse(Scheduler::Refused refusal) {
  std::unique_lock lock(mutex_);
  handle(lock, std::move(refusal));
}

void Dispatcher::tick() {
  std::vector<RequestId> unwanted;
  std::unique_lock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.request.client_left.stop_requested()) unwanted.push_back(id);
  }
  handle(lock, Scheduler::Tick{});
  for (const RequestId id : unwanted) cancel(id);
}

std::optional<Error> Dispatcher::refusal() const {
  const std::scoped_lock lock(mutex_);
  return scheduler_.refusal();
}

bool Dispatcher::is_idle() const {
  const std::scoped_lock lock(mutex_);
  return entries_.empty();
}

std::size_t Dispatcher::waiting() const {
  const std::scoped_lock lock(mutex_);
  return scheduler_.waiting();
}

std::size_t Dispatcher::window() const {
  const std::scoped_lock lock(mutex_);
  return scheduler_.window();
}

std::uint64_t Dispatcher::epoch() const {
  const std::scoped_lock lock(mutex_);
  return rings_.epoch;
}

std::vector<std::size_t> Dispatcher::depths() const {
  const std::scoped_lock lock(mutex_);
  return rings_.depths;
}

void Dispatcher::receive(Message message) {
  Frame frame = decode_frame(std::move(message), "the coordinator");
  const std::int64_t now_ns = steady_nanoseconds();
  std::unique_lock lock(mutex_);
  auto found = spans_.extract(frame.microbatch);
  if (found.empty()) return;
  TraceSpan& span = found.mapped();
  span.returned_ns = now_ns;
  span.skipped = frame.error && frame.error->kind() == ErrorKind::cancelled;
  span.failed = frame.error && !span.skipped;
  Scheduler::Finished finished{frame.microbatch, frame.error, 0, now_ns - span.dispatched_ns};
  for (const proto::Visit& visit : frame.metadata.visits()) {
    finished.busiest_ns = std::max(finished.busiest_ns, visit.finished_ns() - visit.started_ns());
    finished.travel_ns -= visit.finished_ns() - visit.arrived_ns();
  }
  const std::size_t rows = span.rows;
  if (!frame.metadata.only_ends_sequence()) activity_.record(std::move(span), frame.metadata);
  connection_.renumbering.to_first(frame.values);
  handle(lock, std::move(finished), &frame, rows);
}

// Leaves `lock` unlocked.
void Dispatcher::handle(std::unique_lock<std::mutex>& lock, Scheduler::Event event,
                        const Frame* result, std::size_t output_rows) {
  const std::int64_t now_ns = steady_nanoseconds();
  std::vector<decltype(entries_)::node_type> answered;
  for (Scheduler::Action& action : scheduler_.handle(std::move(event), now_ns)) {
    if (const auto* dispatch = std::get_if<Scheduler::Dispatch>(&action)) send(*dispatch, now_ns);
    if (const auto* piece = std::get_if<Scheduler::Collect>(&action))
      collect(*piece, *result, output_rows);
    if (const auto* unwanted = std::get_if<Scheduler::Abandon>(&action))
      connection_.abandon(unwanted->microbatch);
    if (auto* reply = std::get_if<Scheduler::Reply>(&action)) {
      Entry& entry = answered.emplace_back(entries_.extract(reply->request)).mapped();
      if (reply->error) entry.error = std::move(reply->error);
    }
  }
  if (scheduler_.in_rings() == 0) rings_emptied_.notify_all();
  const bool has_others = entries_.size() + answered.size() > 1;
  lock.unlock();
  for (auto& node : answered) {
    OnResult on_result = std::move(node.mapped().on_result);
    Result outcome = answer(node.mapped(), now_ns, has_others);
    node = {};  // Its inputs make room for the next request's.
    on_result(std::move(outcome));
  }
}

void Dispatcher::send(const Scheduler::Dispatch& dispatch, std::int64_t now_ns) {
  const Entry& first = entries_.at(dispatch.pieces.front().request);
  TraceSpan span{.microbatch = *dispatch.microbatch.number(),
                 .label = first.request.label,
                 .rows = 0,
                 .submitted_ns = first.submitted_ns,
                 .dispatched_ns = now_ns};
  std::vector<NumberedValues> parts;
  for (const auto& [request, first_row, rows] : dispatch.pieces) {
    Entry& entry = entries_.at(request);
    if (entry.dispatched_ns == 0) entry.dispatched_ns = now_ns;
    parts.push_back(entry.has_rows ? slice_all(entry.request.inputs, first_row, rows)
                                   : entry.request.inputs);
    span.rows += rows;
  }
  Frame frame{.microbatch = dispatch.microbatch,
              .values = join_all_rows(std::move(parts), *merged_pool_),
              .metadata = first.request.metadata};
  frame.metadata.set_replica(dispatch.replica);
  if (frame.metadata.epoch() > 0) span.rows = frame.metadata.sequence_count();
  if (spdlog::should_log(spdlog::level::debug)) {
    const LogContext context(frame.microbatch);
    spdlog::debug("request {} and {} more enter replica {}", quote(span.label),
                  dispatch.pieces.size() - 1, dispatch.replica);
  }
  spans_.emplace(dispatch.microbatch, std::move(span));
  connection_.renumbering.to_current(frame.values);
  connection_.frames->send(encode(std::move(frame)));
}

void Dispatcher::collect(const Scheduler::Collect& collect, const Frame& result,
                         std::size_t output_rows) {
  Entry& entry = entries_.at(collect.piece.request);
  NumberedValues& part = entry.collected[collect.piece.first_row] = result.values;
  if (result.metadata.epoch() > 0) {
    entry.metadata = std::make_shared<proto::FrameMetadata>(result.metadata);
    entry.microbatch = *result.microbatch.number();
  }
  if (!entry.has_rows || (entry.rows == output_rows && entry.rows == collect.piece.rows)) return;
  try {
    for (auto& [id, value] : part) {
      if (value.shape.empty() || std::cmp_not_equal(value.shape.front(), output_rows)) {
        fail(ErrorKind::failed,
             "an output has shape {} for {} rows, so this model cannot use --max-batch",
             format_shape(value.shape), output_rows);
      }
      value = slice_rows(value, collect.row, collect.piece.rows);
      // A result that is kept waiting would hold up those that it waits for.
      if (collect.piece.rows < entry.rows) value.bytes = copy_into(*pool_, value.bytes.text());
    }
  } catch (const Error& error) {
    entry.error =
        error.kind() == ErrorKind::does_not_fit ? no_room_for_result(entries_.size() > 1) : error;
    part.clear();
  }
}

Result Dispatcher::answer(Entry& entry, std::int64_t now_ns, bool has_others) const {
  if (entry.error) return std::unexpected(*entry.error);
  entry.request.inputs.clear();
  try {
    return Answer{join_all_rows(entry.collected | std::views::values | std::views::as_rvalue |
                                    std::ranges::to<std::vector>(),
                                *pool_),
                  entry.rows,
                  entry.dispatched_ns - entry.submitted_ns,
                  now_ns - entry.dispatched_ns,
                  std::move(entry.metadata),
                  entry.microbatch};
  } catch (const Error& error) {
    return std::unexpected(error.kind() == ErrorKind::does_not_fit ? no_room_for_result(has_others)
                                                                   : error);
  }
}

}  // namespace stagepipe
