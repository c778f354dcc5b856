#include "cli/terminal/bench_results.h"

#include <algorithm>
#include <cmath>

#include "base/byte_size.h"
#include "base/words.h"
#include "cli/terminal/columns.h"

namespace stagepipe {
namespace {

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text)
    escaped += std::string_view("<>&").contains(letter) ? fmt::format("&#{};", int{letter})
                                                        : std::string(1, letter);
  return escaped;
}

// 1, 2 or 5 times a power of ten, so that five steps at most reach `top`.
double tick_step(double top) {
  const double power = std::pow(10, std::floor(std::log10(top / 5)));
  for (const double factor : {1, 2, 5}) {
    if (5 * factor * power >= top) return factor * power;
  }
  return 10 * power;
}

std::string format_generation(const proto::Benchmark& benchmark) {
  std::vector<Row> rows{
      {"ranks", "streams", "prompt tokens/s", "new tokens/s", "first token p50", "p99", "gap p99"}};
  for (const proto::Benchmark::Run& run : benchmark.runs()) {
    rows.push_back({std::to_string(run.ranks()), std::to_string(run.streams()),
                    fmt::format("{:.0f}", run.prompt_tokens_per_second()),
                    fmt::format("{:.1f}", run.new_tokens_per_second()),
                    format_seconds(run.first_token_p50_seconds()),
                    format_seconds(run.first_token_p99_seconds()),
                    format_seconds(run.token_gap_p99_seconds())});
  }
  return align(rows) + "\nThe same runs as whole jobs, whose items are the new tokens:\n";
}

}  // namespace

std::string format_benchmark(const proto::Benchmark& benchmark) {
  std::vector<Row> rows{{"ranks", "items/s", "spread", "speed-up", "efficiency", "alone", "p50",
                         "p99", "peak", "bottleneck"}};
  if (benchmark.runs(0).has_streams()) rows.front().insert(rows.front().begin() + 1, "streams");
  std::string details;
  for (const proto::Benchmark::Run& run : benchmark.runs()) {
    const auto [lowest, highest] = std::ranges::minmax(run.repeat_items_per_second());
    rows.push_back({std::to_string(run.ranks()), fmt::format("{:.2f}", run.items_per_second()),
                    fmt::format("{:.0f}%", 100 * (highest - lowest) / run.items_per_second()),
                    fmt::format("{:.2f}", run.speedup()), fmt::format("{:.2f}", run.efficiency()),
                    run.streams() > 1 ? "-" : format_seconds(run.latency_alone_seconds()),
                    format_seconds(run.latency_p50_seconds()),
                    format_seconds(run.latency_p99_seconds()), format_bytes(run.peak_rss_bytes()),
                    run.bottleneck() + (run.shares_cores() ? " (ranks share cores)" : "")});
    if (run.has_streams())
      rows.back().insert(rows.back().begin() + 1, std::to_string(run.streams()));
    std::vector<std::string> ranks;
    ranks.reserve(run.ranks());
    for (int rank = 0; rank < run.busy_shares_size(); ++rank)
      ranks.push_back(fmt::format("{:.0f}% {}", 100 * run.busy_shares(rank),
                                  format_bytes(run.rank_peak_rss_bytes(rank))));
    details += fmt::format(
        "  {} of {}{}: {}\n", count_of(run.ranks(), "rank"), count_of(run.threads(), "thread"),
        run.has_streams() ? ", " + count_of(run.streams(), "stream") : "", list(ranks, 64));
  }
  return (benchmark.runs(0).has_streams() ? format_generation(benchmark) : "") + align(rows) +
         "\nEach rank's busy share and peak memory, from rank 0 on:\n" + details;
}

std::string plot_benchmark(const proto::Benchmark& benchmark) {
  const proto::Benchmark::Run& first = *benchmark.runs().begin();
  const double most_ranks = benchmark.runs().rbegin()->ranks();
  const double ideal = first.items_per_second() / first.ranks() * most_ranks;
  double top = ideal;
  for (const proto::Benchmark::Run& run : benchmark.runs())
    top = std::max(top, std::ranges::max(run.repeat_items_per_second()));
  const double step = tick_step(top);
  const int ticks = static_cast<int>(std::ceil(top / step));
  const auto x = [&](double ranks) { return std::lround(70 + 530 * ranks / most_ranks); };
  const auto y = [&](double rate) { return std::lround(340 - 290 * rate / (ticks * step)); };

  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="640" height="390" font-family="sans-serif" font-size="13">)"
      "\n"
      R"(<rect width="640" height="390" fill="white"/>)"
      "\n";
  const auto text = [&](long left, long down, std::string_view anchor, std::string_view words) {
    svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="{}">{}</text>)"
                       "\n",
                       left, down, anchor, xml_text(words));
  };
  const auto line = [&](std::string_view points, std::string_view style) {
    svg += fmt::format(R"(<polyline points="{}" fill="none" {}/>)"
                       "\n",
                       points, style);
  };
  text(70, 26, "start", benchmark.model() + ": items a second, and efficiency. Dashed: ideal");
  text(335, 380, "middle", "ranks");
  for (int tick = 0; tick <= ticks; ++tick) {
    line(fmt::format("70,{0} 600,{0}", y(tick * step)), R"(stroke="#ddd")");
    text(62, y(tick * step) + 4, "end", fmt::format("{:g}", tick * step));
  }
  line(fmt::format("{},{} {},{}", x(0), y(0), x(most_ranks), y(ideal)),
       R"(stroke="#888" stroke-dasharray="5")");
  std::string points;
  for (const proto::Benchmark::Run& run : benchmark.runs()) {
    const auto [lowest, highest] = std::ranges::minmax(run.repeat_items_per_second());
    const long left = x(run.ranks());
    points += fmt::format("{},{} ", left, y(run.items_per_second()));
    line(fmt::format("{0},{1} {0},{2}", left, y(lowest), y(highest)), R"(stroke="#16a")");
    svg += fmt::format(R"(<circle cx="{}" cy="{}" r="4" fill="#16a"/>)"
                       "\n",
                       left, y(run.items_per_second()));
    text(left, y(highest) - 10, "middle", fmt::format("{:.2f}", run.efficiency()));
    text(left, 358, "middle", std::to_string(run.ranks()));
  }
  line(points, R"(stroke="#16a" stroke-width="2")");
  return svg + "</svg>\n";
}

}  // namespace stagepipe
