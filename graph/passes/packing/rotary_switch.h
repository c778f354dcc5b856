#pragma once

#include <optional>
#include <string>

#include "graph/passes/packing/trials.h"

namespace stagepipe {

// An If that picks other rotary tables once the mask is longer than some number of tokens.
struct RotarySwitch {
  const onnx::NodeProto* node = nullptr;
  std::string length;  // What its comparison reads.
  std::string limit;
  bool includes_limit = false;

  // The longest mask that gets the first tables. `length` and `limit` must have been evaluated.
  [[nodiscard]] std::int64_t last_short_length(const Trials& trials) const;
  // What a branch gives for the If's output `name`.
  [[nodiscard]] const onnx::TensorProto& table(const Trials& trials, const std::string& name,
                                               bool is_long) const;
};

// Nothing unless an If makes `table`. Declines an If of another kind.
[[nodiscard]] std::optional<RotarySwitch> find_rotary_switch(const Trials& trials,
                                                             const std::string& table);

}  // namespace stagepipe
