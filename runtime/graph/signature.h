#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/model/value_type.h"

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

  // Throws `invalid` if an input or output is not a tensor.
  [[nodiscard]] static Signature of(const Graph& graph, const Sizes& sizes);

  // These throw `invalid`, naming the input or output and what the model has or wants.
  [[nodiscard]] const Port& input(std::string_view name) const;
  [[nodiscard]] const Port& output(std::string_view name) const;
  [[nodiscard]] NumberedValues bind_inputs(NamedValues values) const;

  // In the graph's order.
  [[nodiscard]] NamedValues name_outputs(const NumberedValues& values) const;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

}  // namespace stagepipe
