#include "engine/batch/verifier.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "base/printable.h"
#include "graph/passes/prepare.h"
#include "model/model.h"
#include "model/tensor_proto.h"
#include "partitioner/planning/planning.h"
#include "runtime/first_difference.h"
#include "runtime/unsplit_model.h"
#include "tensor/compare.h"

namespace stagepipe {
namespace {

Error explained(const Error& error, const PlanChoices& plan, const NamedValues& inputs) {
  try {
    return {error.kind(), fmt::format("{}\n  {}", error.what(),
                                      find_first_difference(plan.model, plan.operators, inputs))};
  } catch (const Error&) {
    return error;
  }
}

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
  const bool is_bundle = plan.bundle_stage_count > 0;
  // ONNX Runtime refuses a file whose data is in another folder, as linked ones may be.
  const bool has_linked_data =
      std::filesystem::is_symlink(plan.model) && !is_bundle && !data_locations(plan.model).empty();
  UnsplitModel unsplit = is_bundle || has_linked_data || !plan.operators->libraries().empty()
                             ? UnsplitModel(read_whole_model(plan))
                             : UnsplitModel(plan.model);
  const auto pool = std::make_shared<Pool>();
  NamedValues fixed;
  if (!is_bundle && !plan.fixed_inputs.empty()) {
    for (const onnx::TensorProto& input :
         prepare_model(read_whole_model(plan), plan.fixed_inputs).fixed_inputs)
      fixed.push_back({input.name(), value_of(input, *pool)});
  }
  bool has_explained = false;
  auto last_progress = std::chrono::steady_clock::now();
  for (const auto& [index, ticket] : kept_) {
    if (stop.stop_requested())
      fail(ErrorKind::failed, "interrupted before all answers were checked");
    NamedValues inputs;
    try {
      inputs = batch.read(index, *pool);
      inputs.append_range(fixed);
      const double difference = largest_difference(spool_.get(ticket, *pool), unsplit.run(inputs));
      verdict.largest_difference = std::max(verdict.largest_difference, difference);
      ++verdict.matching;
    } catch (const Error& error) {
      const bool explains = !is_bundle && !std::exchange(has_explained, true);
      batch.failed(index, explains ? explained(error, plan, inputs) : error);
    }
    if (std::chrono::steady_clock::now() - last_progress > std::chrono::seconds(2)) {
      spdlog::info("{} of {} match so far", verdict.matching, kept_.size());
      last_progress = std::chrono::steady_clock::now();
    }
  }
  return verdict;
}

}  // namespace stagepipe
