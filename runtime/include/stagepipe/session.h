#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stagepipe/model_facts.h"
#include "stagepipe/operator.h"
#include "stagepipe/pool_stats.h"
#include "stagepipe/value.h"

namespace stagepipe {

struct NodeProfile {
  std::string name;
  std::string op_type;
  std::uint64_t runs = 0;
  std::chrono::nanoseconds duration{};  // Of all those runs together.
  std::vector<Shape> output_shapes;     // In the last of them.
};

struct SessionOptions {
  int threads = 0;       // 0: one for each core that this process may use.
  bool use_pool = true;  // If not, released memory goes straight back to the system.

  // Runs each node on its own, on one thread and with no fusions, so that every value shows. Only
  // a quantised group, or nodes joined by a value that is not a tensor, stay together.
  bool one_node_per_step = false;
  bool profiling = false;  // Implies `one_node_per_step`.
};

// An ONNX model, run in this process as a rank runs its stage.
//
// Every call but destruction and moving is thread-safe; runs take turns. Each throws Error, and
// leaves the session as good as before.
class Session {
 public:
  // Gets each value that a step hands on. It must not call the session.
  using Observer = std::function<void(const std::string& name, const Value& value)>;

  // Reads the graph, but no large weight: those are loaded by the first run.
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  ~Session();
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;

  // All outputs, in the graph's order. They may outlive the session.
  [[nodiscard]] NamedValues run(NamedValues inputs, const Observer& observer = {});

  // Adds an operator or replaces a built-in one, from the next run on.
  void register_op(Operator added);

  // The same for all in a plug-in, or in a custom-operator library for ONNX Runtime.
  void load_op_library(const std::filesystem::path& library);

  // In the graph's order. Weights are not among the inputs.
  [[nodiscard]] std::vector<std::string> input_names() const;
  [[nodiscard]] std::vector<std::string> output_names() const;
  [[nodiscard]] std::vector<ValueInfo> input_info() const;
  [[nodiscard]] std::vector<ValueInfo> output_info() const;

  // The dense initializers, those of subgraphs too.
  [[nodiscard]] std::map<std::string, Weight> weights() const;
  [[nodiscard]] Metadata metadata() const;
  [[nodiscard]] ModelInfo model_info() const;

  // The most bytes of inputs and computed values alive at once, with one node per step. Nothing if
  // no value can be sized, or ONNX Runtime cannot load the model with these sizes.
  [[nodiscard]] std::optional<MemoryEstimate> estimated_memory_bytes(
      const InputSizes& sizes = {}) const;

  // The same figure as measured, over all runs so far. Values inside a step do not count.
  [[nodiscard]] std::uint64_t peak_value_bytes() const;

  // Nothing if the pool is off.
  [[nodiscard]] std::optional<PoolStats> pool_stats() const;

  // One entry for each step, in order, however many runs there were. Nothing if profiling is off.
  [[nodiscard]] std::optional<std::vector<NodeProfile>> profiling_results() const;

  // The main graph in Graphviz's language.
  [[nodiscard]] std::string export_dot() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace stagepipe
