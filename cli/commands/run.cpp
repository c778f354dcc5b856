#include <map>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "base/atomic_file.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "cli/commands/commands.h"
#include "cli/commands/with_engine.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/tables.h"
#include "engine/batch/generation_check.h"
#include "engine/batch/generations.h"
#include "engine/batch/trace_file.h"
#include "engine/batch/verifier.h"
#include "graph/random_inputs.h"
#include "server/kserve/infer_request.h"
#include "store/files/answer_files.h"
#include "store/files/destinations.h"
#include "store/files/input_files.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

class Run {
 public:
  // Checks all that it can before any rank is started.
  Run(const RunCommand& command, Engine& engine)
      : command_(command),
        engine_(engine),
        files_(find_input_files(command.inputs)),
        trace_(command.trace) {
    if (!plan_.state.pairs.empty() && (command.verify || command.resume))
      fail(ErrorKind::invalid,
           "with --state the inputs are one sequence, so leave out --verify and --resume");
    if (!command.output_folder.empty()) answers_.emplace(command.output_folder, plan_);
    check_output_names();
    for (const fs::path& file : {command.report, command.profile}) {
      if (!file.empty()) check_replaceable_by_json(file);
    }
    if (command.verify) verifier_.emplace();
    if (command.resume) skip_finished();
  }

  int execute(Interrupts& interrupts) {
    if (command_.resume && files_.empty()) return 0;
    if (answers_) answers_->prepare(stem_of(0));
    const auto report_file = prepare_file(command_.report);
    const auto profile_file = prepare_file(command_.profile);
    const Pipeline& pipeline = engine_.parts().pipeline;
    engine_.start(interrupts.drain());
    const bool generates = pipeline.workload().kind == ModelKind::decoder;
    const Batch batch = make_batch(pipeline, interrupts);

    const auto start = std::chrono::steady_clock::now();
    const std::size_t started =
        generates ? generate(pipeline, batch, interrupts)
                  : run_batch(engine_, batch, interrupts.drain(), interrupts.give_up());
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    failed_.erase(failed_.lower_bound(started), failed_.end());
    const std::size_t done = started - failed_.size();
    fmt::println("{} of {} done in {:.2f} s, {:.1f} a second", done,
                 count_of(batch.count, "request"), took.count(),
                 static_cast<double>(done) / took.count());
    if (!pipeline.why_not_ready() ||
        (interrupts.drain().stop_requested() && !pipeline.last_report().ranks().empty())) {
      show(pipeline.ranks()->report(), format_report, report_file.get());
      if (plan_.cuts.one_node_per_segment)
        show(pipeline.ranks()->profile(), format_profile, profile_file.get());
    }
    trace_.save(pipeline);
    const std::optional<Error> refusal =
        pipeline.why_refused().or_else([&] { return write_failure_; });
    engine_.stop();

    if (verifier_ && started == batch.count && generates) {
      verify_generations(pipeline, batch, interrupts.drain());
    } else if (verifier_ && started == batch.count) {
      Batch checked = batch;
      checked.failed = [&](std::size_t index, const Error& error) {
        batch.failed(index, error);
        if (answers_) answers_->unmark(stem_of(index));  // Or --resume would keep it.
      };
      const auto [matching, difference] = verifier_->verify(plan_, checked, interrupts.drain());
      fmt::println(
          "{} of {} match the unsplit model{}", matching, done,
          matching == 0
              ? ""
              : fmt::format(
                    "; among them, the largest difference is {:.1e} of an output's magnitude",
                    difference));
    }
    return conclude(batch.count, started, refusal);
  }

 private:
  [[nodiscard]] std::string stem_of(std::size_t index) const {
    return files_.empty() ? fmt::format("random_{}", index) : files_[index].stem;
  }

  [[nodiscard]] std::string name_of_request(std::size_t index) const {
    return quote(files_.empty() ? stem_of(index) : files_[index].path.string());
  }

  void skip_finished() {
    const std::size_t count = files_.size();
    const std::size_t finished = std::erase_if(
        files_, [&](const InputFile& file) { return answers_ && answers_->is_finished(file); });
    fmt::println("{} of {} finished already", finished, count_of(count, "input"));
  }

  void check_output_names() const {
    std::vector<fs::path> written{command_.report, command_.profile, command_.trace};
    std::vector<fs::path> read{command_.engine.hostfile};
    std::map<std::string, std::size_t> first_with_stem;
    for (std::size_t index = 0; index < files_.size(); ++index) {
      read.append_range(paths_of(files_[index]));
      if (!answers_) continue;
      written.push_back(answers_->path(stem_of(index)));
      const auto [first, is_new] = first_with_stem.emplace(stem_of(index), index);
      if (is_new) continue;
      fail(ErrorKind::invalid, "inputs {} and {} would both be written to {}; rename one",
           name_of_request(first->second), name_of_request(index), quote(written.back().string()));
    }
    check_destinations(written, command_.engine.source, plan_, std::move(read));
    for (std::size_t index = 0; answers_ && index < files_.size(); ++index)
      answers_->check_replaceable(stem_of(index));
  }

  // If the disk is full, no later answer would fare better.
  void save(std::size_t index, const NamedValues& outputs, Interrupts& interrupts) {
    if (!answers_) return;
    if (files_.empty()) answers_->check_replaceable(stem_of(index));
    const auto mark = marks_.extract(index);
    try {
      answers_->write(stem_of(index), outputs, mark.empty() ? "" : mark.mapped());
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::unsupported) throw;
      write_failure_ =
          Error(error.kind(), "an answer could not be written; make room, and go on with --resume");
      interrupts.request_drain();
      throw;
    }
  }

  // So that a place that cannot be written is found before the work is done, and not after.
  [[nodiscard]] static std::unique_ptr<AtomicFile> prepare_file(const fs::path& path) {
    return path.empty() ? nullptr : std::make_unique<AtomicFile>(path);
  }

  Batch make_batch(const Pipeline& pipeline, Interrupts& interrupts) {
    const auto read = [this, &pipeline](std::size_t index, Pool& pool) {
      if (answers_ && !files_.empty()) marks_[index] = answers_->mark_for(files_[index]);
      return files_.empty()
                 ? random_inputs(pipeline.signature(), pipeline.workload().request_shapes, index,
                                 pool)
                 : read_input_file(files_[index], pipeline.signature(), pool, decode_inputs);
    };
    const auto take = [this, &interrupts](std::size_t index, const NamedValues& outputs) {
      save(index, outputs, interrupts);
      if (verifier_) verifier_->keep(index, outputs);
    };
    const auto failed = [this, &pipeline](std::size_t index, const Error& error) {
      if (!pipeline.loss()) spdlog::error("{}: {}", name_of_request(index), error.what());
      failed_[index] = error.kind();
    };
    return {.count = files_.empty() ? command_.random_count : files_.size(),
            .read = read,
            .take = take,
            .failed = failed};
  }

  // Prompts of up to 200 tokens, which take several microbatches.
  static Generation prompt_for(const Workload& workload, std::size_t index) {
    const std::size_t room = std::min(workload.capacity.max_context * 3 / 4, 200U);
    return random_prompt(workload, 1 + (index * 89 + 40) % room, 16, index);
  }

  std::size_t generate(const Pipeline& pipeline, const Batch& batch, Interrupts& interrupts) {
    const Workload& workload = pipeline.workload();
    const auto take = [&](std::size_t index, const std::expected<Generated, Error>& result) {
      if (!result) return batch.failed(index, result.error());
      if (verifier_) generated_[index] = result->tokens;
      const auto row = [](const Tokens& tokens) {
        return from_integers(DataType::int64, {std::ssize(tokens)}, tokens);
      };
      try {
        const Generation prompt = prompt_for(workload, index);
        save(index,
             {prompt.tokens.empty() ? NamedValue{"input_features", prompt.features}
                                    : NamedValue{"input_ids", row(prompt.tokens)},
              {"output_ids", row(result->tokens)}},
             interrupts);
      } catch (const Error& error) {
        batch.failed(index, error);
      }
    };
    return run_generations(
        engine_,
        {batch.count, std::min<std::size_t>(pipeline.plan().total_sequences(), 1024),
         [&](std::size_t index) { return prompt_for(workload, index); }, take},
        interrupts.drain(), interrupts.give_up());
  }

  void verify_generations(const Pipeline& pipeline, const Batch& batch,
                          const std::stop_token& stop) {
    if (generated_.empty()) return;
    spdlog::info("checking the tokens against the unsplit model");
    GenerationCheck check(plan_, pipeline.plan(), pipeline.workload().decoding.decoder);
    std::size_t matching = 0;
    double largest = 0;
    for (const auto& [index, tokens] : generated_) {
      throw_if_stopped(stop);
      try {
        largest = std::max(largest, check.regret(prompt_for(pipeline.workload(), index), tokens));
        ++matching;
      } catch (const Error& error) {
        batch.failed(index, error);
      }
    }
    fmt::println(
        "{} of {} match the unsplit model; among them, no token's logit is more than {:.2g} below "
        "the best",
        matching, generated_.size(), largest);
  }

  template <class Report>
  static void show(const Report& report, std::string (*format)(const Report&), AtomicFile* file) {
    fmt::print("\n{}\n", format(report));
    std::fflush(stdout);
    if (file == nullptr) return;
    file->write(to_json(report));
    file->commit();
  }

  // Failures that all call for one exit status give it; anything else gives 1.
  [[nodiscard]] int conclude(std::size_t count, std::size_t started,
                             const std::optional<Error>& refusal) const {
    int status = 0;
    std::vector<std::string> names;
    for (const auto& [index, kind] : failed_) {
      status = status == 0 || status == exit_status(kind) ? exit_status(kind) : 1;
      names.push_back(name_of_request(index));
    }
    if (!names.empty())
      spdlog::error("{} of {} failed: {}", names.size(), count_of(count, "input"),
                    list(names, 100));
    if (started < count) {
      const std::string rest = fmt::format(
          "{} not run, from {} on", count_of(count - started, "input"), name_of_request(started));
      if (refusal || names.empty() || plan_.state.pairs.empty())
        fail(ErrorKind::failed, "{}; {}", refusal ? refusal->what() : "interrupted", rest);
      spdlog::error("a step of the sequence failed; {}", rest);
    }
    if (refusal && !names.empty()) throw Error(*refusal);
    return status;
  }

  const RunCommand& command_;
  Engine& engine_;
  const PlanChoices& plan_ = engine_.parts().options.plan();
  std::vector<InputFile> files_;
  TraceFile trace_;
  std::optional<AnswerFiles> answers_;
  std::map<std::size_t, std::string> marks_;  // Of the inputs that have been read.
  std::optional<Error> write_failure_;
  std::optional<Verifier> verifier_;
  std::map<std::size_t, Tokens> generated_;  // For it, from a decoder.
  std::map<std::size_t, ErrorKind> failed_;
};

}  // namespace

int execute(const RunCommand& command) {
  if (command.engine.source.wants_text) return execute_text(command);
  return with_engine(command.engine, [&](Engine& engine, Interrupts& interrupts) {
    return Run(command, engine).execute(interrupts);
  });
}

}  // namespace stagepipe
