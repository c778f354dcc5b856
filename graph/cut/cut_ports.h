#pragma once

#include <set>
#include <span>

#include "graph/arithmetic.h"
#include "graph/liveness.h"
#include "graph/probe.h"

namespace stagepipe {

// What the segments of one extraction agree on.
struct CutFacts {
  const Graph& graph;
  Liveness liveness;
  ValueTypes bound_types;  // Of the computed values that are live at a bound.
  PerValue<HalfValue> halves;
  std::set<ValueId> shared_scales;
  // A value crosses a cut in the form that its maker gives it, and each reader takes that.
  std::set<ValueId> made_on_device;
};

// Gives a segment's graph its inputs and outputs. On the CPU, ONNX Runtime rewrites a node by what
// its neighbours are, so there it also writes stand-ins for those across the cut. A device gets
// none.
class CutPorts {
 public:
  CutPorts(const CutFacts& facts, onnx::GraphProto& part, Position begin, Position end,
           bool is_on_device);

  // Each returns the port's name.
  std::string add_input(ValueId id);
  std::string add_output(ValueId id);

  // For the segment's copy of `original`, once its ports are there.
  void make_unsigned(onnx::NodeProto& node, const Graph::Node& original);
  void keep_scales_shared();

 private:
  [[nodiscard]] bool travels_wide(ValueId id) const;
  [[nodiscard]] bool may_end_fusion(ValueId id) const;
  void add_cast(const std::string& from, const std::string& to, DataType type);
  void add_wide_neighbour(const std::string& from, const std::string& to);

  const CutFacts& facts_;
  const Graph& graph_;
  onnx::GraphProto& part_;
  Position begin_;
  Position end_;
  std::span<const Graph::Node> nodes_;
  bool is_on_device_;
};

}  // namespace stagepipe
