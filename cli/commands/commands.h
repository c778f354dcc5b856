#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/http/address.h"
#include "coordinator/pipeline/pipeline.h"

// What the user asked for. `execute` returns the exit status, or throws an Error.
namespace stagepipe {

// With neither, the ranks are those of the mpirun around us, or else this process alone.
struct LaunchChoices {
  std::optional<std::uint32_t> rank_count;
  std::filesystem::path hostfile;
};

struct PlanCommand {
  PlanChoices plan;
  std::optional<std::uint32_t> rank_count;
  bool json = false;
  std::filesystem::path output;
};

struct RunCommand {
  Pipeline::Options pipeline;
  LaunchChoices launch;
  std::vector<std::filesystem::path> inputs;
  std::size_t random_count = 0;
  std::filesystem::path output_folder;
  bool verify = false;
  std::filesystem::path report;
};

struct ServeCommand {
  Pipeline::Options pipeline;
  LaunchChoices launch;
  std::string name;
  Address listen;
};

struct ReportCommand {
  Address server;
  bool json = false;
};

struct StopCommand {
  Address server;
};

// One of the ranks that `--ranks` starts.
struct RankCommand {
  std::string socket;
};

using Command =
    std::variant<PlanCommand, RunCommand, ServeCommand, ReportCommand, StopCommand, RankCommand>;

int execute(const PlanCommand& command);
int execute(const RunCommand& command);
int execute(const ServeCommand& command);
int execute(const ReportCommand& command);
int execute(const StopCommand& command);
int execute(const RankCommand& command);

}  // namespace stagepipe
