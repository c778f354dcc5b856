#include "server/api/metrics.h"

#include "base/clock.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char letter : value) {
    if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

class MetricWriter {
 public:
  void turn_to(const Engine& engine) {
    labels_ =
        label("model", engine.name()) + "," + label("version", engine.parts().options.version);
  }

  void begin(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    families_.try_emplace(name_, fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type));
  }

  void sample(auto value, const std::string& more_labels = "", std::string_view suffix = "") {
    families_[name_] += fmt::format("{}{}{{{}{}{}}} {}\n", name_, suffix, labels_,
                                    more_labels.empty() ? "" : ",", more_labels, value);
  }

  void add(std::string_view name, std::string_view type, std::string_view help,
           std::uint64_t value) {
    begin(name, type, help);
    sample(value);
  }

  void add(std::string_view name, std::string_view help, const Histogram& histogram) {
    begin(name, "histogram", help);
    std::uint64_t so_far = 0;
    for (const auto [bound, count] : std::views::zip(Histogram::bounds, histogram.counts))
      sample(so_far += count, label("le", fmt::format("{}", bound)), "_bucket");
    sample(histogram.total.count, label("le", "+Inf"), "_bucket");
    sample(to_seconds(static_cast<std::int64_t>(histogram.total.nanoseconds)), "", "_sum");
    sample(histogram.total.count, "", "_count");
  }

  [[nodiscard]] std::string text() const {
    return families_ | std::views::values | std::views::join | std::ranges::to<std::string>();
  }

 private:
  std::map<std::string, std::string> families_;  // A metric's samples must stand together.
  std::string labels_;
  std::string name_;
};

void add_generations(MetricWriter& out, const GenerationCounts& counts,
                     const Histogram& first_token) {
  out.add("stagepipe_first_token_seconds", "From a generation's arrival to its first token",
          first_token);
  out.add("stagepipe_generations_running", "gauge", "Generations that have a place",
          counts.running);
  out.add("stagepipe_generations_waiting", "gauge", "Generations that wait for one",
          counts.waiting);
  out.add("stagepipe_generations_paused_total", "counter",
          "Times that one gave way for lack of cache", counts.pauses);
  out.add("stagepipe_cache_tokens", "gauge", "Tokens that the caches have room for",
          counts.cache_tokens);
  out.add("stagepipe_cache_used_tokens", "gauge", "Of those, what running generations hold",
          counts.used_cache_tokens);
  out.add("stagepipe_prompt_tokens_total", "counter", "Tokens of the prompts that have been read",
          counts.prompt_tokens);
  out.add("stagepipe_prefix_hit_tokens_total", "counter", "Of those, what the prefix cache had",
          counts.prefix_hit_tokens);
  out.add("stagepipe_guessed_tokens_total", "counter", "A draft's guesses that were run",
          counts.guesses);
  out.add("stagepipe_accepted_tokens_total", "counter", "Of those, the right ones",
          counts.right_guesses);
}

void add_ranks(MetricWriter& out, const proto::Report& report) {
  using Rank = proto::RankReport;
  const auto add = [&](const std::string& name, std::string_view help, const auto& figure) {
    out.begin("stagepipe_rank_" + name, name.ends_with("_total") ? "counter" : "gauge", help);
    for (const Rank& rank : report.ranks())
      out.sample(std::invoke(figure, rank),
                 label("rank", std::to_string(rank.rank())) + "," + label("host", rank.host()));
  };
  add("rss_bytes", "Resident memory", &Rank::rss_bytes);
  add("peak_rss_bytes", "Resident memory at its peak", &Rank::peak_rss_bytes);
  add("estimated_bytes", "The plan's estimate of that peak", &Rank::estimated_bytes);
  add("budget_bytes", "The memory that the rank may use", &Rank::budget_bytes);
  add("device_bytes", "Memory on its device", &Rank::device_bytes);
  add("device_peak_bytes", "That memory at its peak", &Rank::device_peak_bytes);
  add("device_estimated_bytes", "The plan's estimate of that peak", &Rank::device_estimated_bytes);
  add("device_budget_bytes", "What it may use of its device", &Rank::device_budget_bytes);
  add("device_copied_bytes_total", "Copied to, from and within it", &Rank::device_copied_bytes);
  add("state_bytes", "State kept for sequences", &Rank::state_bytes);
  add("busy_seconds_total", "Time spent computing", &Rank::busy_seconds);
  add("group_wait_seconds_total", "Of that, waiting for its group", &Rank::group_wait_seconds);
  add("mean_cut", "Where its floating cut has lately been, in nodes", &Rank::mean_cut);
  add("sent_bytes_total", "Frames sent on", &Rank::sent_bytes);
}

void add_engine(MetricWriter& out, const Engine& engine) {
  const Pipeline& pipeline = engine.parts().pipeline;
  const Statistics counts = engine.statistics();
  const Status status = engine.status();
  out.turn_to(engine);
  out.add("nv_inference_request_success", "counter", "Requests that succeeded",
          counts.success.total.count);
  out.begin("nv_inference_request_failure", "counter", "Requests that failed");
  for (const auto [reason, count] : std::views::zip(Statistics::reasons, counts.failures))
    out.sample(count, label("reason", reason));
  out.add("nv_inference_count", "counter", "Rows of the requests that succeeded", counts.rows);
  out.add("nv_inference_exec_count", "counter", "Microbatches that succeeded",
          pipeline.activity().executions().count);
  for (const auto& [part, timed] : {std::pair{"request", counts.success.total},
                                    {"queue", counts.queue.total},
                                    {"compute_input", counts.input},
                                    {"compute_infer", counts.compute},
                                    {"compute_output", counts.output}}) {
    out.add(fmt::format("nv_inference_{}_duration_us", part), "counter",
            "Microseconds, over the requests that succeeded", timed.nanoseconds / 1000);
  }
  out.add("nv_inference_pending_request_count", "gauge", "Requests that wait to enter the pipeline",
          status.waiting);
  out.add("stagepipe_request_duration_seconds", "From a request's arrival to its answer",
          counts.success);
  out.add("stagepipe_queue_duration_seconds", "A request's wait to enter the pipeline",
          counts.queue);
  out.add("stagepipe_generated_tokens_total", "counter", "Tokens generated",
          counts.generated_tokens);
  if (const std::optional<GenerationCounts> generations = pipeline.generation_counts())
    add_generations(out, *generations, counts.first_token);
  out.add("stagepipe_ready", "gauge", "1 if the server is ready", pipeline.why_not_ready() ? 0 : 1);
  out.add("stagepipe_restarts_total", "counter", "Times that the ranks were started again",
          status.restarts);
  add_ranks(out, pipeline.last_report());
}

}  // namespace

std::string metrics_text(const Catalog& catalog) {
  MetricWriter out;
  for (const Catalog::Lease& engine : catalog.engines()) add_engine(out, *engine);
  return out.text();
}

}  // namespace stagepipe
