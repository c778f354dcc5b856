#include "cli/answer_files.h"

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/sha256.h"
#include "base/watched_file.h"
#include "store/arrays/npz.h"
#include "store/model_source.h"
#include "tensor/operator_set.h"

namespace stagepipe {

AnswerFiles::AnswerFiles(std::filesystem::path folder, const PlanChoices& choices)
    : folder_(std::move(folder)) {
  for (const std::filesystem::path& file : files_of_model(choices))
    model_mark_ += WatchedFile(file).stamp() + '\n';
  for (const OperatorSet::Library& library : choices.operators->libraries())
    model_mark_ += library.sha256 + '\n';
  for (const auto& [name, number] : choices.fixed_inputs)
    model_mark_ += fmt::format("{}={}\n", name, number);
  for (const StateNames& pair : choices.state.pairs)
    model_mark_ += fmt::format("{}={}\n", pair.input, pair.output);
}

std::string AnswerFiles::mark_for(const InputFile& input) const {
  Sha256 hash;
  hash.add(model_mark_);
  for (const std::filesystem::path& file : paths_of(input)) hash.add(Sha256::of_file(file));
  return "stagepipe " + hash.finish();
}

bool AnswerFiles::is_finished(const InputFile& input) const {
  const std::string mark = read_npz_comment(path(input.stem));
  return !mark.empty() && mark == mark_for(input);
}

void AnswerFiles::prepare(const std::string& stem) const {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error)
    fail(ErrorKind::invalid, "cannot make {}: {}", quote(folder_.string()), error.message());
  const AtomicFile trial(path(stem));
}

}  // namespace stagepipe
