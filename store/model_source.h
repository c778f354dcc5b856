#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>

#include "partitioner/planning/planning.h"

namespace stagepipe {

// The arguments that name something to fetch or to read before planning.
struct ModelSource {
  std::string model;  // A file, a model's or a bundle's folder, or an hf:// address.
  std::filesystem::path plan;
  std::filesystem::path cluster;
  std::vector<std::filesystem::path> op_libraries;
  std::filesystem::path chat_template;
  std::string draft;        // As `model`.
  bool wants_text = false;  // Whether its tokenizer and the like are fetched too.
};

// Completes `choices`, in which the user's options win over the files' settings. Returns the number
// of ranks that a plan or a cluster file calls for, if there is one.
std::optional<std::uint32_t> resolve(const ModelSource& source, PlanChoices& choices,
                                     const std::stop_token& stop);

// The files that hold the graph and the weights of a model that has been resolved; with a bundle's
// plan.
[[nodiscard]] std::vector<std::filesystem::path> files_of_model(const PlanChoices& choices);

}  // namespace stagepipe
