#pragma once

#include <cstdint>
#include <vector>

#include "graph/sizes.h"

namespace stagepipe {

// All that the choice of cuts needs to know about a model, as plain numbers.
struct Costs {
  // A weight, or a constant made from weights, that a node needs. A stage pays for it once.
  struct HeldWeight {
    std::uint64_t weight_bytes = 0;  // As stored.
    std::uint64_t held_bytes = 0;    // In memory, once loaded.
    Position first_from = 0;  // In a stage that begins here or later, no earlier node needs it.
    std::uint64_t state_bytes = 0;  // The part of `held_bytes` that is sequences' state.
    std::uint64_t device_bytes = 0;
    std::uint64_t device_state_bytes = 0;  // Likewise.
  };

  struct Node {
    std::uint64_t nanoseconds = 0;
    std::uint64_t live_bytes = 0;  // While it runs.
    std::uint64_t device_live_bytes = 0;
    std::uint64_t load_bytes = 0;  // Needed for a moment, while its weights are repacked.
    // Weights that a fusion rewrites; it keeps every version until all are done.
    std::uint64_t rewritten_bytes = 0;
    std::vector<HeldWeight> held_weights;
    bool ends_segment =
        false;  // Its weight is read in as its segment loads, so a segment has only one.
    bool is_left_to_cpu = false;
  };

  struct Cut {
    bool allowed = true;
    std::uint64_t bytes = 0;      // Of a frame.
    bool splits_fusion = false;   // ONNX Runtime might have made one kernel across it.
    bool is_last_resort = false;  // Taken only if nothing else fits.
  };

  std::vector<Node> nodes;
  std::vector<Node> device_nodes;  // The same nodes on a rank with a device, if there is one.
  std::vector<Cut> cuts;           // By position. The first holds the inputs, the last the outputs.
  // A source, and its encoder's result. Each passes rank 0 too, and no cut counts them.
  std::uint64_t source_input_bytes = 0;

  [[nodiscard]] std::uint64_t input_bytes() const {
    return cuts.front().bytes + source_input_bytes;
  }

  [[nodiscard]] const Node& node(Position position, bool on_device) const {
    return (on_device ? device_nodes : nodes)[position];
  }
};

// A cut is allowed wherever a segment may end.
[[nodiscard]] Costs measure_costs(const Graph& graph, const Sizes& sizes,
                                  bool needs_axis_counts = false);

}  // namespace stagepipe
