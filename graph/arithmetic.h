#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "graph/sizes.h"

namespace stagepipe {

// ONNX Runtime rewrites a graph before it runs it, and how depends on each node's neighbours. These
// say what it does to the whole model, so that a cut either keeps that or is not taken.

// It names its own casts around fp16 nodes so, and cancels any two of that name against each other.
inline constexpr std::string_view inserted_cast_prefix = "InsertedPrecisionFreeCast_";

// What becomes of a computed fp16 value.
enum class HalfValue : std::uint8_t {
  narrow,  // It is rounded to 16 bits.
  wide,    // Its node runs in fp32, and so do most of its readers, with no rounding between.
  gone,    // It lies inside a fusion, or its node is dropped.
};

// This loads the graph in ONNX Runtime, without its weights.
[[nodiscard]] PerValue<HalfValue> find_half_values(const Graph& graph);

// On x86, ONNX Runtime makes a signed quantised value unsigned if just one operator reads it, and
// then fuses its neighbours. If this is such a value, its unsigned zero point.
[[nodiscard]] std::optional<std::uint8_t> unsigned_zero_point(const Graph& graph, ValueId id);

// ONNX Runtime turns a product with a quantised weight into MatMulNBits, which rounds its other
// input, unless some other node uses that weight or its scale. These are the scales of such
// weights.
[[nodiscard]] std::set<ValueId> find_shared_scales(const Graph& graph);

// Whether ONNX Runtime might make one kernel of the nodes on both sides.
[[nodiscard]] bool splits_fusion(const Graph& graph, Position position);

// For each position, whether a cut there would round some value otherwise than the whole model
// does: by a step of its quantisation, or to 16 bits.
[[nodiscard]] std::vector<bool> changes_rounding(const Graph& graph, const Sizes& sizes);

}  // namespace stagepipe
