#include "coordinator/dispatch/trace.h"

#include <algorithm>

#include <boost/json/serialize.hpp>
#include <fmt/format.h>

#include "base/printable.h"

namespace stagepipe {
namespace {

// Slices on one track must not overlap, so each kind has as many tracks as it needs.
class TraceWriter {
 public:
  explicit TraceWriter(std::int64_t origin_ns) : origin_ns_(origin_ns) {}

  // Rank -1 is the coordinator.
  void add(int rank, std::string_view kind, std::int64_t begin_ns, std::int64_t end_ns,
           const TraceSpan& span, const TraceSpan::Visit& visit = {}) {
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
    boost::json::object details{{"correlation_id", span.microbatch},
                                {"rank", rank},
                                {"rows", span.rows},
                                {"request", as_utf8(span.label)},
                                {"failed", span.failed}};
    if (span.skipped) details["skipped"] = true;
    if (span.guesses > 0) details["guesses"] = span.guesses;
    if (span.right_guesses > 0) details["right_guesses"] = span.right_guesses;
    if (visit.group_wait_ns > 0) details["group_wait_us"] = visit.group_wait_ns / 1000;
    if (visit.cut > 0) details["cut"] = visit.cut;
    append({{"name", span.is_draft && kind == "compute" ? "draft" : kind},
            {"cat", kind},
            {"ph", "X"},
            {"pid", rank + 2},
            {"tid", track->id},
            {"ts", static_cast<double>(begin_ns - origin_ns_) / 1e3},
            {"dur", static_cast<double>(end_ns - begin_ns) / 1e3},
            {"args", std::move(details)}});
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
    append({{"name", what},
            {"ph", "M"},
            {"pid", rank + 2},
            {"tid", track},
            {"args", boost::json::object{{"name", text}}}});
  }

  // One at a time, since a whole trace as a tree would take many times its text's memory.
  void append(const boost::json::object& event) { text_ += serialize(event) + ",\n"; }

  std::int64_t origin_ns_;
  std::string text_ = R"({"displayTimeUnit":"ms","traceEvents":[)";
  std::map<int, std::vector<Track>> processes_;
  int track_count_ = 10'000;  // Apart from the processes' own numbers.
};

}  // namespace

std::string trace_json(const std::vector<TraceSpan>& spans) {
  TraceWriter writer(
      spans.empty() ? 0
                    : std::ranges::min_element(spans, {}, &TraceSpan::submitted_ns)->submitted_ns);
  for (const TraceSpan& span : spans) {
    writer.add(-1, "queue", span.submitted_ns, span.dispatched_ns, span);
    int sender = -1;
    std::int64_t sent_ns = span.dispatched_ns;
    for (const TraceSpan::Visit& visit : span.visits) {
      writer.add(sender, "transfer", sent_ns, visit.arrived_ns, span);
      sender = static_cast<int>(visit.rank);
      writer.add(sender, "queue", visit.arrived_ns, visit.started_ns, span);
      writer.add(sender, "compute", visit.started_ns, sent_ns = visit.finished_ns, span, visit);
    }
    writer.add(sender, "transfer", sent_ns, span.returned_ns, span);
  }
  return std::move(writer).finish();
}

}  // namespace stagepipe
