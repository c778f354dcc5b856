#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/client/server_client.h"
#include "coordinator/pipeline/pipeline.h"
#include "server/api/service.h"
#include "server/http/address.h"
#include "store/model_source.h"

// What the user asked for. `execute` returns the exit status, or throws an Error.
namespace stagepipe {

// With neither, the ranks are those of the mpirun around us; or as many as a plan or a cluster file
// calls for; or else this process alone.
struct LaunchChoices {
  std::optional<std::uint32_t> rank_count;
  std::filesystem::path hostfile;
};

struct InspectCommand {
  ModelSource source;
  PlanChoices plan;
  bool json = false;
  bool dot = false;
};

struct PlanCommand {
  static constexpr std::uint32_t fewest_ranks = 0;  // As `rank_count`.

  ModelSource source;
  PlanChoices plan;
  std::optional<std::uint32_t> rank_count;
  bool json = false;
  bool dot = false;
  std::filesystem::path output;
};

struct SplitCommand {
  ModelSource source;
  PlanChoices plan;
  std::optional<std::uint32_t> rank_count;
  std::filesystem::path output;
};

struct RunCommand {
  ModelSource source;
  Pipeline::Options pipeline;
  LaunchChoices launch;
  std::vector<std::filesystem::path> inputs;
  std::size_t random_count = 0;
  std::filesystem::path output_folder;
  bool verify = false;
  std::filesystem::path report;
  std::filesystem::path profile;
  std::filesystem::path trace;
  bool resume = false;
};

struct ServeCommand {
  ModelSource source;
  Pipeline::Options pipeline;
  LaunchChoices launch;
  Service::Options service;
  std::filesystem::path api_key_file;
  bool allow_unauthenticated = false;
  bool allow_unencrypted = false;
  std::filesystem::path trace;
};

struct BenchCommand {
  ModelSource source;
  Pipeline::Options pipeline;
  std::filesystem::path hostfile;
  std::vector<std::uint32_t> rank_counts{1, 2};
  double seconds = 5;
  std::uint32_t repeats = 5;
  std::size_t clients = 0;  // 0: as many as keep the pipeline full.
  std::vector<std::filesystem::path> inputs;
  // For a decoder.
  std::vector<std::uint32_t> stream_counts{1, 16};
  std::optional<std::uint32_t> prompt_tokens;
  std::optional<std::uint32_t> new_tokens;
  bool json = false;
  std::filesystem::path svg;
};

struct DoctorCommand {
  LaunchChoices launch;
  DeployOptions deploy;
};

struct ReportCommand {
  ServerClient server;
  bool json = false;
};

struct StopCommand {
  ServerClient server;
};

// One of the ranks that `--ranks` starts.
struct RankCommand {
  std::string socket;
  std::filesystem::path scratch;
};

using Command = std::variant<InspectCommand, PlanCommand, SplitCommand, RunCommand, ServeCommand,
                             BenchCommand, DoctorCommand, ReportCommand, StopCommand, RankCommand>;

int execute(InspectCommand command);
int execute(const PlanCommand& command);
int execute(const SplitCommand& command);
int execute(RunCommand command);
int execute(ServeCommand command);
int execute(BenchCommand command);
int execute(const DoctorCommand& command);
int execute(const ReportCommand& command);
int execute(const StopCommand& command);
int execute(const RankCommand& command);

}  // namespace stagepipe
