#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/cut/extract.h"
#include "partitioner/cuts.h"
#include "partitioner/estimate.h"
#include "proto/plan.pb.h"

namespace stagepipe {

inline constexpr std::uint32_t plan_format_version = 2;

[[nodiscard]] std::string format_fingerprint(std::uint64_t fingerprint);

// Whether its stages are anything but one ring.
[[nodiscard]] bool has_replicas(const proto::Plan& plan);

struct CutChoices {
  Balance balance = Balance::time;
  std::vector<std::string> cut_after;  // Node names. If there are any, these are the cuts.
  std::optional<proto::Plan> saved;    // Likewise.
  bool needs_axis_counts = false;      // Of the values at each cut, as ONNX's checker does.
  bool one_node_per_segment = false;

  static constexpr std::uint32_t automatic = 0;
  std::uint32_t replicas = 1;
  bool floats = false;
};

struct Partition {
  proto::Plan plan;
  std::vector<SegmentBounds> stages;  // One for each rank. With floating cuts, they overlap.
  Bottleneck bottleneck;  // Its time is that between two answers, of all replicas together.
  std::vector<std::string> warnings;
};

// Appends the next rank's stage. Throws `does_not_fit`.
void add_stage(const Graph& graph, const Costs& costs, const StageTotals& totals,
               const Resources& rank, int replica, Partition& result);

// Throws `does_not_fit`, or `invalid` for a cut that cannot be made.
[[nodiscard]] Partition partition(const Graph& graph, const Sizes& sizes, Costs costs,
                                  const std::vector<Resources>& ranks, const CutChoices& choices);

}  // namespace stagepipe
