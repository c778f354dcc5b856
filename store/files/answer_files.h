#pragma once

#include <filesystem>
#include <string>

#include "partitioner/planning/plan_choices.h"
#include "store/files/input_files.h"

namespace stagepipe {

// Changes with the model's files, the operators, the fixed inputs, --max-batch and --device.
[[nodiscard]] std::string mark_of_model(const PlanChoices& choices);

// The folder that `run` writes answers to. Each has a mark of the model and of its input's
// contents.
class AnswerFiles {
 public:
  AnswerFiles(std::filesystem::path folder, const PlanChoices& choices);

  [[nodiscard]] std::filesystem::path path(const std::string& stem) const {
    return folder_ / (stem + ".npz");
  }

  // Take it before the input is read: one that changes meanwhile then counts as unfinished.
  [[nodiscard]] std::string mark_for(const InputFile& input) const;
  [[nodiscard]] bool is_finished(const InputFile& input) const;

  // Throws `invalid` if something else than an answer has that answer's name.
  void check_replaceable(const std::string& stem) const;

  // With an empty mark, it never counts as finished.
  void write(const std::string& stem, const NamedValues& outputs, const std::string& mark) const;
  void unmark(const std::string& stem) const;

  // Makes the folder, and throws `invalid` unless that answer could be written.
  void prepare(const std::string& stem) const;

 private:
  std::filesystem::path folder_;
  std::string model_mark_;
};

}  // namespace stagepipe
