#pragma once

#include "coordinator/pipeline/pipeline.h"
#include "engine/options/option.h"
#include "proto/model_config.pb.h"
#include "store/model_source.h"
#include "text/model/encoder_settings.h"

namespace stagepipe {

struct EngineOptions {
  // Fetches and reads what `source` names, once.
  void resolve(const std::stop_token& stop);

  [[nodiscard]] PlanChoices& plan() { return pipeline.plan; }
  [[nodiscard]] const PlanChoices& plan() const { return pipeline.plan; }

  ModelSource source;
  Pipeline::Options pipeline = {{.plan = {.state = {.may_generate = true}}}};
  // With neither, the ranks are those of the mpirun around us, or as many as a plan or a cluster
  // file calls for, or else one.
  std::optional<std::uint32_t> rank_count;
  std::filesystem::path hostfile;
  std::string name;
  // These three come from a repository.
  std::string version = "1";
  proto::ModelConfig declared;
  std::map<std::string, std::shared_ptr<const std::vector<std::string>>> labels;  // By output.
  std::size_t max_queued_requests = 4096;  // Past it, or `max_queued_bytes`, new ones are refused.
  bool shares_prefixes = true;
  std::optional<Pooling> pooling;
  // Whether this process is the `stagepipe` program, which can be a rank itself.
  bool is_the_program = false;

  bool is_resolved = false;
  std::optional<std::uint32_t> called_for_ranks;  // By a plan or a cluster file.
};

// Each sets parts of `options`, which must outlive it. Commands take the groups that apply to them.
[[nodiscard]] Options model_options(EngineOptions& options);
[[nodiscard]] Options plan_options(EngineOptions& options);  // With the model's.
[[nodiscard]] Options length_options(EngineOptions& options);
[[nodiscard]] Options state_options(EngineOptions& options);     // With the lengths.
[[nodiscard]] Options pipeline_options(EngineOptions& options);  // With the plan's.
[[nodiscard]] Options text_options(EngineOptions& options);
[[nodiscard]] Options serving_options(EngineOptions& options);

[[nodiscard]] Options all_options(EngineOptions& options);
// One of those, by its name with dashes. Throws `invalid`.
[[nodiscard]] Option find_option(EngineOptions& options, const std::string& name);

}  // namespace stagepipe
