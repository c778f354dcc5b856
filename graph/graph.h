#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/phase.h"
#include "model/model.h"
#include "tensor/value.h"

namespace stagepipe {

// A place between nodes: position p is just before node p, and the last is after them all.
using Position = std::size_t;

// A model's main graph, with numbered values.
//
// Nodes that depend on no input (a weight's Transpose or DequantizeLinear) have no position.
// Each stage that needs their results gets its own copy of them, so those never cross a cut.
class Graph {
 public:
  enum class Origin : std::uint8_t { input, weight, constant, computed };

  struct ValueFacts {
    std::string name;
    Origin origin = Origin::computed;
    Phase phase = Phase::decoder;
    bool overridable = false;  // A weight, which travels in a frame only if its request gave it.
    std::size_t producer = 0;  // Its index in `nodes` if computed, in `constant_nodes` if constant.
    const onnx::ValueInfoProto* declared = nullptr;
    const onnx::TensorProto* dense = nullptr;  // A weight is one of these two.
    const onnx::SparseTensorProto* sparse = nullptr;

    [[nodiscard]] bool is_fixed() const {
      return origin == Origin::weight || origin == Origin::constant;
    }
  };

  struct Node {
    const onnx::NodeProto* proto = nullptr;
    std::vector<ValueId> reads;  // As `names_read` gives them.
    std::vector<ValueId> outputs;
    Phase phase = Phase::decoder;
  };

  struct Output {
    std::string name;
    ValueId id{};
  };

  explicit Graph(Model model);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  [[nodiscard]] const Model& model() const { return model_; }
  // To a folder that has copies of them.
  void move_files_to(std::filesystem::path folder) { model_.folder = std::move(folder); }
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Node>& constant_nodes() const { return constant_nodes_; }
  [[nodiscard]] const std::vector<ValueId>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }

  [[nodiscard]] const std::vector<ValueFacts>& values() const { return values_; }
  [[nodiscard]] const ValueFacts& operator[](ValueId id) const {
    return values_[std::to_underlying(id)];
  }
  [[nodiscard]] ValueId id_of(const std::string& name) const { return ids_.at(name); }

  // The weights and constants that nodes `begin` to `end` need, directly or not, in order of id.
  [[nodiscard]] std::vector<ValueId> fixed_values_behind(Position begin, Position end) const;

 private:
  ValueId add_value(const std::string& name, Origin origin);
  void add_node(const onnx::NodeProto& proto, bool may_be_constant);

  Model model_;
  std::vector<ValueFacts> values_;
  std::unordered_map<std::string, ValueId> ids_;
  std::vector<Node> nodes_;
  std::vector<Node> constant_nodes_;
  std::vector<ValueId> inputs_;
  std::vector<Output> outputs_;
};

// One item for each value of a graph.
template <class Item>
class PerValue {
 public:
  explicit PerValue(const Graph& graph, const Item& initial = {})
      : items_(graph.values().size(), initial) {}

  Item& operator[](ValueId id) { return items_[std::to_underlying(id)]; }
  const Item& operator[](ValueId id) const { return items_[std::to_underlying(id)]; }

 private:
  std::vector<Item> items_;
};

}  // namespace stagepipe
