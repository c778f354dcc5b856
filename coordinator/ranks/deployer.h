#pragma once

#include <memory>

#include "base/byte_size.h"
#include "coordinator/launch/job.h"
#include "coordinator/ranks/calibration.h"
#include "coordinator/ranks/ledger.h"
#include "coordinator/ranks/model_files.h"
#include "coordinator/ranks/ranks.h"
#include "partitioner/partition.h"

namespace stagepipe {

struct DeployOptions {
  PlanChoices plan;
  Calibrate calibrate = Calibrate::no;
  double step_timeout_seconds = 300;     // Then the step's microbatch fails. 0: none.
  double heartbeat_timeout_seconds = 5;  // Then a silent rank is lost.
  double start_timeout_seconds = 1800;   // For fetching and loading the weights.
  std::uint64_t max_queued_bytes = 4_GiB;
  std::filesystem::path cache_folder;
  std::uint64_t cache_bytes = 64_GiB;
  // For a model that shares its hosts with others.
  Ledger::Account* account = nullptr;
  std::string log_prefix;
};

struct Deployment {
  proto::Plan plan;
  Signature signature;
  Workload workload;
  std::optional<std::uint64_t> queue_bytes;  // If the budgets bound the queue.
};

// Puts a model on ranks that have just started: the first ones, or those left after a loss.
class Deployer {
 public:
  // Reads the model. With `shares_process`, it deploys only once, and then lets go of the graph.
  Deployer(DeployOptions options, bool shares_process);

  // `remaining` has each rank's first number, or is empty if all are there. See Job::places.
  [[nodiscard]] Deployment deploy(Ranks& ranks, std::vector<proto::Host> hosts,
                                  const std::vector<std::string>& places,
                                  const std::vector<std::uint32_t>& remaining,
                                  const std::stop_token& stop);

  // Call it before new ranks start: see ModelFiles::keep.
  void keep_files();

 private:
  [[nodiscard]] proto::Setup setup() const;
  void regroup(std::size_t rank_count);
  void apply_calibration(std::vector<Resources>& resources,
                         const std::vector<std::uint32_t>& remaining) const;

  DeployOptions options_;
  bool shares_process_;
  bool has_deployed_ = false;
  std::unique_ptr<SizedModel> model_;
  ModelFiles files_;
  std::optional<ModelFiles> draft_files_;
  std::optional<proto::Calibration> calibration_;
};

}  // namespace stagepipe
