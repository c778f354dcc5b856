#include "coordinator/pipeline/activity.h"

#include <algorithm>

#include <fmt/format.h>

#include "runtime/text/json.h"

namespace stagepipe {
namespace {

// Slices on one track must not overlap, so each kind has as many tracks as it needs.
class TraceWriter {
 public:
  explicit TraceWriter(std::int64_t origin_ns) : origin_ns_(origin_ns) {}

  // Rank -1 is the coordinator.
  void add(int rank, std::string_view kind, std::int64_t begin_ns, std::int64_t end_ns,
           const Passage& passage) {
    if (!processes_.contains(rank))
      name("process_name", rank, 0, rank < 0 ? "coordinator" : fmt::format("rank {}", rank));
    std::vector<Track>& tracks = processes_[rank];
    auto track = std::ranges::find_if(
        tracks, [&](const Track& each) { return each.kind == kind && each.free_ns <= begin_ns; });
    if (track == tracks.end()) {
      track = tracks.insert(track, {kind, ++track_count_});
      name("thread_name", rank, track->id, kind);
    }
    track->free_ns = end_ns;
    fmt::format_to(
        std::back_inserter(text_),
        R"({{"name":"{0}","cat":"{0}","ph":"X","pid":{1},"tid":{2},"ts":{3:.3f},"dur":{4:.3f},)"
        R"("args":{{"correlation_id":{5},"rank":{6},"rows":{7},"request":{8},"failed":{9}}}}},)"
        "\n",
        kind, rank + 2, track->id, static_cast<double>(begin_ns - origin_ns_) / 1e3,
        static_cast<double>(end_ns - begin_ns) / 1e3, passage.microbatch, rank, passage.rows,
        json_text(passage.label), passage.failed);
  }

  std::string finish() && {
    if (text_.ends_with(",\n")) text_.resize(text_.size() - 2);
    return std::move(text_) + "]}\n";
  }

 private:
  struct Track {
    std::string_view kind;
    int id = 0;
    std::int64_t free_ns = 0;
  };

  void name(std::string_view what, int rank, int track, std::string_view text) {
    text_ += fmt::format(R"({{"name":"{}","ph":"M","pid":{},"tid":{},"args":{{"name":"{}"}}}},)"
                         "\n",
                         what, rank + 2, track, text);
  }

  std::int64_t origin_ns_;
  std::string text_ = R"({"displayTimeUnit":"ms","traceEvents":[)";
  std::map<int, std::vector<Track>> processes_;
  int track_count_ = 10'000;  // Apart from the processes' own numbers.
};

}  // namespace

void Activity::set_clock(std::uint32_t rank, std::int64_t ahead_nanoseconds) {
  const std::scoped_lock lock(mutex_);
  if (rank >= ahead_nanoseconds_.size()) ahead_nanoseconds_.resize(rank + 1);
  ahead_nanoseconds_[rank] = ahead_nanoseconds;
}

void Activity::record(Passage passage, const proto::Itinerary& itinerary) {
  const std::scoped_lock lock(mutex_);
  passage.stays.reserve(itinerary.visits_size());
  std::int64_t earliest = passage.dispatched_ns;
  for (const proto::Visit& visit : itinerary.visits()) {
    // Clocks are known only to within a round trip; but nothing arrives before it was sent.
    const std::int64_t ahead =
        std::min(visit.rank() < ahead_nanoseconds_.size() ? ahead_nanoseconds_[visit.rank()] : 0,
                 visit.arrived_ns() - earliest);
    const auto ours = [&](std::int64_t theirs) {
      return std::min(theirs - ahead, passage.returned_ns);
    };
    earliest = passage.stays
                   .emplace_back(visit.rank(), ours(visit.arrived_ns()), ours(visit.started_ns()),
                                 ours(visit.finished_ns()))
                   .finished_ns;
  }
  if (!passage.failed) {
    Tally& tally = by_rows_[passage.rows];
    ++tally.count;
    tally.nanoseconds += passage.returned_ns - passage.dispatched_ns;
  }
  stay_count_ += passage.stays.size() + 1;
  passages_.push_back(std::move(passage));
  for (; stay_count_ > max_stays_; passages_.pop_front())
    stay_count_ -= passages_.front().stays.size() + 1;
}

void Activity::clear() {
  const std::scoped_lock lock(mutex_);
  passages_.clear();
  stay_count_ = 0;
  by_rows_.clear();
}

std::vector<Passage> Activity::latest(std::size_t count) const {
  const std::scoped_lock lock(mutex_);
  return {passages_.end() - static_cast<std::ptrdiff_t>(std::min(count, passages_.size())),
          passages_.end()};
}

std::map<std::size_t, Activity::Tally> Activity::executions_by_rows() const {
  const std::scoped_lock lock(mutex_);
  return by_rows_;
}

Activity::Tally Activity::executions() const {
  Tally total;
  for (const auto& [rows, tally] : executions_by_rows()) {
    total.count += tally.count;
    total.nanoseconds += tally.nanoseconds;
  }
  return total;
}

std::string trace_json(const std::vector<Passage>& passages) {
  TraceWriter writer(
      passages.empty()
          ? 0
          : std::ranges::min_element(passages, {}, &Passage::submitted_ns)->submitted_ns);
  for (const Passage& passage : passages) {
    writer.add(-1, "queue", passage.submitted_ns, passage.dispatched_ns, passage);
    int sender = -1;
    std::int64_t sent_ns = passage.dispatched_ns;
    for (const Passage::Stay& stay : passage.stays) {
      writer.add(sender, "transfer", sent_ns, stay.arrived_ns, passage);
      sender = static_cast<int>(stay.rank);
      writer.add(sender, "queue", stay.arrived_ns, stay.started_ns, passage);
      writer.add(sender, "compute", stay.started_ns, sent_ns = stay.finished_ns, passage);
    }
    writer.add(sender, "transfer", sent_ns, passage.returned_ns, passage);
  }
  return std::move(writer).finish();
}

}  // namespace stagepipe
