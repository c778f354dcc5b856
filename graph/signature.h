#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/value_type.h"

namespace stagepipe {

class Graph;
struct Sizes;

// A model's inputs and outputs: where a caller's names meet the pipeline's value ids.
struct Signature {
  struct Port {
    std::string name;
    ValueId id{};
    ValueType type;
  };

  [[nodiscard]] static Signature of(const Graph& graph, const Sizes& sizes);

  // These throw `invalid`, naming the input or output and what the model has or wants.
  [[nodiscard]] const Port& input(std::string_view name) const;
  [[nodiscard]] const Port& output(std::string_view name) const;
  [[nodiscard]] NumberedValues bind_inputs(NamedValues values, Pool& pool) const;

  // In the graph's order. What is not a tensor goes in and out as its parts: see parts.h.
  [[nodiscard]] NamedValues name_outputs(const NumberedValues& values) const;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> overridable;  // Weights that a request may give another value for.
};

}  // namespace stagepipe
