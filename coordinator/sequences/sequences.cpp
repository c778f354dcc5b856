#include "coordinator/sequences/sequences.h"

#include "base/clock.h"

namespace stagepipe {

void release_state(Dispatcher& dispatcher, const CorrelationId& sequence, std::uint32_t replica,
                   std::uint64_t incarnation) {
  Request request;
  request.metadata.set_replica(replica);
  request.metadata.set_only_ends_sequence(true);
  proto::SequenceStep& step = *request.metadata.mutable_step();
  step.set_sequence(sequence.saved());
  step.set_incarnation(incarnation);
  dispatcher.submit(std::move(request), [](const Result& /*nothing*/) {});
}

void Sequences::submit(Request request, const SequenceMark& mark, std::optional<Error> refusal,
                       OnResult on_result) {
  ++waiting_count_;
  {
    const std::scoped_lock lock(mutex_);
    posted_.insert(mark.id);
  }
  serial_.post([this, refusal = std::move(refusal),
                waiting = Waiting{std::move(request), mark, std::move(on_result)}]() mutable {
    const RequestId id{++submitted_count_};
    handle(SequenceTable::Submitted{id, waiting_.emplace(id, std::move(waiting)).first->second.mark,
                                    std::move(refusal)});
  });
}

Sequences::Waiting Sequences::take(RequestId request) {
  --waiting_count_;
  return std::move(waiting_.extract(request).mapped());
}

void Sequences::tick() {
  serial_.post([this] {
    std::vector<SequenceTable::Withdrawn> unwanted;
    for (const auto& [id, each] : waiting_) {
      if (each.request.deadline_ns != 0 && each.request.deadline_ns <= steady_nanoseconds()) {
        unwanted.push_back(
            {id,
             each.mark.id,
             {ErrorKind::late, "the request's timeout passed before its turn came"}});
      } else if (each.mark.start && each.request.client_left.stop_requested()) {
        unwanted.push_back({id, each.mark.id, {ErrorKind::cancelled, "the client has left"}});
      }
    }
    for (const SequenceTable::Withdrawn& event : unwanted) handle(event);
    handle(SequenceTable::Tick{dispatcher_.depths().size()});
  });
}

void Sequences::abandon(const CorrelationId& sequence) {
  serial_.post([this, sequence] { handle(SequenceTable::Abandoned{sequence}); });
}

void Sequences::close(const Error& error) {
  serial_.post([this, error] { handle(SequenceTable::Closed{error}); });
}

void Sequences::handle(const SequenceTable::Event& event) {
  std::unique_lock lock(mutex_);
  const std::vector<SequenceTable::Action> actions = table_.handle(event, steady_nanoseconds());
  if (const auto* step = std::get_if<SequenceTable::Submitted>(&event))
    posted_.erase(posted_.find(step->mark.id));
  live_count_ = table_.live_count();
  lock.unlock();
  for (const SequenceTable::Action& action : actions) {
    if (const auto* step = std::get_if<SequenceTable::Run>(&action)) run(*step);
    if (const auto* release = std::get_if<SequenceTable::Release>(&action))
      release_state(dispatcher_, release->sequence, release->place.replica,
                    release->place.incarnation);
    if (const auto* refuse = std::get_if<SequenceTable::Refuse>(&action))
      take(refuse->request).on_result(std::unexpected(refuse->error));
  }
}

bool Sequences::knows(const CorrelationId& sequence) const {
  const std::scoped_lock lock(mutex_);
  return posted_.contains(sequence) || table_.knows(sequence);
}

void Sequences::run(const SequenceTable::Run& run) {
  Waiting waiting = take(run.request);
  Request request{.inputs = std::move(waiting.request.inputs),
                  .label = std::move(waiting.request.label),
                  .priority = waiting.request.priority};
  request.metadata.set_replica(run.place.replica);
  proto::SequenceStep& step = *request.metadata.mutable_step();
  step.set_sequence(run.mark.id.saved());
  step.set_incarnation(run.place.incarnation);
  step.set_start(run.mark.start);
  step.set_end(run.mark.end);
  dispatcher_.submit(
      std::move(request),
      [this, id = run.mark.id, on_result = std::move(waiting.on_result)](Result result) mutable {
        serial_.post(
            [this, id, on_result = std::move(on_result), result = std::move(result)]() mutable {
              handle(SequenceTable::Stepped{
                  id, result ? std::nullopt : std::optional(result.error().kind())});
              on_result(std::move(result));
            });
      });
}

}  // namespace stagepipe
