#include "store/files/answer_files.h"

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/printable.h"
#include "base/sha256.h"
#include "base/watched_file.h"
#include "store/arrays/npz.h"
#include "store/model_source.h"
#include "tensor/operator_set.h"

namespace stagepipe {

namespace {

constexpr std::string_view our_mark = "stagepipe ";

}  // namespace

std::string mark_of_model(const PlanChoices& choices) {
  std::string mark = fmt::format("{}\n", choices.max_batch);
  for (const DeviceChoice& device : choices.resources.devices) mark += device.text() + '\n';
  for (const std::filesystem::path& file : files_of_model(choices))
    mark += WatchedFile(file).stamp() + '\n';
  for (const OperatorSet::Library& library : choices.operators->libraries())
    mark += library.sha256 + '\n';
  for (const auto& [name, number] : choices.fixed_inputs)
    mark += fmt::format("{}={}\n", name, number);
  for (const StateNames& pair : choices.state.pairs)
    mark += fmt::format("{}={}\n", pair.input, pair.output);
  return mark;
}

AnswerFiles::AnswerFiles(std::filesystem::path folder, const PlanChoices& choices)
    : folder_(std::move(folder)), model_mark_(mark_of_model(choices)) {}

std::string AnswerFiles::mark_for(const InputFile& input) const {
  Sha256 hash;
  hash.add(model_mark_);
  for (const std::filesystem::path& file : paths_of(input)) hash.add(Sha256::of_file(file));
  return hash.finish();
}

bool AnswerFiles::is_finished(const InputFile& input) const {
  const std::string mark = read_npz_comment(path(input.stem));
  return !mark.empty() && mark == std::string(our_mark) + mark_for(input);
}

void AnswerFiles::check_replaceable(const std::string& stem) const {
  const std::filesystem::path file = path(stem);
  if (std::error_code missing; !std::filesystem::is_regular_file(file, missing) ||
                               std::filesystem::is_empty(file) ||
                               read_npz_comment(file).starts_with(our_mark))
    return;
  fail(ErrorKind::invalid,
       "writing {} would replace a file that is not a whole answer of stagepipe's; choose another "
       "--output, or remove it",
       quote(file.string()));
}

void AnswerFiles::write(const std::string& stem, const NamedValues& outputs,
                        const std::string& mark) const {
  write_npz(path(stem), outputs, std::string(our_mark) + mark);
}

void AnswerFiles::unmark(const std::string& stem) const {
  write(stem, read_npz(path(stem), *std::make_shared<Pool>()), "");
}

void AnswerFiles::prepare(const std::string& stem) const {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error)
    fail(ErrorKind::invalid, "cannot make {}: {}", quote(folder_.string()), error.message());
  const AtomicFile trial(path(stem));
}

}  // namespace stagepipe
