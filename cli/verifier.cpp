#include "cli/verifier.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "runtime/session/unsplit_model.h"
#include "runtime/text/printable.h"
#include "runtime/value/compare.h"

namespace stagepipe {
namespace {

double largest_difference(const NamedValues& actual, const NamedValues& expected) {
  double largest = 0;
  for (const auto& [name, value] : expected) {
    const auto difference =
        compare(std::ranges::find(actual, name, &NamedValue::name)->value, value);
    if (!difference) {
      fail(ErrorKind::failed, "output {} differs from the unsplit model's: {}", quote(name),
           difference.error());
    }
    largest = std::max(largest, *difference);
  }
  return largest;
}

}  // namespace

Verifier::Verdict Verifier::verify(const std::filesystem::path& model, const Batch& batch,
                                   const std::stop_token& stop) {
  Verdict verdict;
  if (kept_.empty()) return verdict;
  spdlog::info("checking the answers against the unsplit model");
  UnsplitModel unsplit(model);
  const auto pool = std::make_shared<Pool>();
  auto last_progress = std::chrono::steady_clock::now();
  for (const auto& [index, ticket] : kept_) {
    if (stop.stop_requested())
      fail(ErrorKind::failed, "interrupted before all answers were checked");
    try {
      const double difference =
          largest_difference(spool_.get(ticket, *pool), unsplit.run(batch.read(index, *pool)));
      verdict.largest_difference = std::max(verdict.largest_difference, difference);
      ++verdict.matching;
    } catch (const Error& error) {
      batch.failed(index, error);
    }
    if (std::chrono::steady_clock::now() - last_progress > std::chrono::seconds(2)) {
      spdlog::info("{} of {} match so far", verdict.matching, kept_.size());
      last_progress = std::chrono::steady_clock::now();
    }
  }
  return verdict;
}

}  // namespace stagepipe
