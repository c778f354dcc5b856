#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stagepipe/model_facts.h"

namespace stagepipe {

// What `inspect` shows.
struct Inspection {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  Metadata metadata;
  ModelInfo info;
  std::map<std::string, Shape> sized_for;
  std::optional<MemoryEstimate> estimate;
};

[[nodiscard]] std::string format_inspection(const Inspection& model);
[[nodiscard]] std::string inspection_json(const Inspection& model);

}  // namespace stagepipe
