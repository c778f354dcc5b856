#pragma once

#include <optional>
#include <set>

#include "graph/signature.h"
#include "partitioner/costs.h"
#include "partitioner/planning/prepared_model.h"
#include "proto/calibration.pb.h"

namespace stagepipe {

// What a node takes in a decoder's microbatch of some number of tokens.
struct TokenTime {
  double first_nanoseconds = 0;
  double further_nanoseconds = 0;  // For each token after the first.
  bool is_for_sampled = false;     // Only those tokens count.
};

// A model that is ready to be cut, sized for its largest microbatch.
struct SizedModel {
  // Throws `invalid` if the choices do not suit it.
  SizedModel(PreparedModel prepared, const PlanChoices& choices);

  // Without the state that clients do not see.
  [[nodiscard]] Signature signature() const;
  // A copy whose matrices and tables of `min_bytes` or more are split. Null if it has none.
  [[nodiscard]] std::unique_ptr<SizedModel> with_split_weights(std::uint64_t min_bytes,
                                                               const PlanChoices& choices) const;

  // The same decoder for groups of that size, which may be 1. It must have been opened for groups.
  [[nodiscard]] std::unique_ptr<SizedModel> regrouped(std::uint32_t size,
                                                      const PlanChoices& choices) const;
  [[nodiscard]] std::uint32_t group_size() const {
    return static_cast<std::uint32_t>(followers.size()) + 1;
  }
  [[nodiscard]] const SizedModel& member(std::uint32_t number) const {
    return number == 0 ? *this : *followers.at(number - 1);
  }
  // To a folder that has copies of them. The draft's stay.
  void move_files_to(const std::filesystem::path& folder);

  [[nodiscard]] bool is_calibrated() const { return !measured.ranks().empty(); }

  // `costs`, with the times that were measured, the draft, and for devices too if a rank has one.
  [[nodiscard]] Costs costs_for(const std::vector<Resources>& ranks) const;

  Graph graph;
  std::vector<std::string> passes;
  std::uint64_t split_weight_bytes = 0;
  std::shared_ptr<const Model> source;  // See PreparedModel.
  Workload workload;
  State state;
  InputShapes timed_shapes;  // What `costs` takes its times for.
  Sizes sizes;
  Costs costs;
  proto::Calibration measured;  // Its times by node, once it has been calibrated.
  std::optional<std::set<std::string>> cpu_nodes;  // Once a device has said which it declines.
  std::uint64_t source_bytes =
      0;  // Of the largest frame of an encoder, which `costs.cuts` leave out.
  std::vector<TokenTime> token_times;  // A decoder's, for each node.

  // In a tensor group, all the above is the first member's.
  std::vector<std::unique_ptr<SizedModel>> followers;
  std::shared_ptr<PreparedModel> whole;
  std::shared_ptr<SizedModel> draft;  // It runs beside the last node, on the first member.
};

// Reads, prepares and sizes it: see `prepare_for`.
[[nodiscard]] std::unique_ptr<SizedModel> open_model(PlanChoices& choices);

}  // namespace stagepipe
