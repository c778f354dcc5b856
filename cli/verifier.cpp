#include "cli/verifier.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "runtime/model/bundle.h"
#include "runtime/model/tensor_proto.h"
#include "runtime/session/unsplit_model.h"
#include "runtime/text/printable.h"
#include "runtime/value/compare.h"

namespace stagepipe {
namespace {

double largest_difference(const NamedValues& actual, const NamedValues& expected) {
  double largest = 0;
  for (const auto& [name, value] : expected) {
    const auto ours = std::ranges::find(actual, name, &NamedValue::name);
    const auto difference =
        ours == actual.end() ? std::unexpected("it is missing") : compare(ours->value, value);
    if (!difference) {
      fail(ErrorKind::failed, "output {} differs from the unsplit model's: {}", quote(name),
           difference.error());
    }
    largest = std::max(largest, *difference);
  }
  return largest;
}

}  // namespace

Verifier::Verdict Verifier::verify(const PlanChoices& plan, const Batch& batch,
                                   const std::stop_token& stop) {
  Verdict verdict;
  if (kept_.empty()) return verdict;
  spdlog::info("checking the answers against the unsplit model");
  const bool is_bundle = plan.cuts.saved && std::filesystem::is_directory(plan.model);
  UnsplitModel unsplit = is_bundle
                             ? UnsplitModel(read_bundle(plan.model, plan.cuts.saved->stages_size()))
                             : UnsplitModel(plan.model);
  const auto pool = std::make_shared<Pool>();
  NamedValues fixed;
  if (!is_bundle && !plan.fixed_inputs.empty()) {
    for (const onnx::TensorProto& input : read_model(plan.model, plan.fixed_inputs).fixed_inputs)
      fixed.push_back({input.name(), value_of(input, *pool)});
  }
  auto last_progress = std::chrono::steady_clock::now();
  for (const auto& [index, ticket] : kept_) {
    if (stop.stop_requested())
      fail(ErrorKind::failed, "interrupted before all answers were checked");
    try {
      NamedValues inputs = batch.read(index, *pool);
      inputs.append_range(fixed);
      const double difference =
          largest_difference(spool_.get(ticket, *pool), unsplit.run(std::move(inputs)));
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
