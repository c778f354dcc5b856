#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/bench/bench_options.h"
#include "engine/catalog/repository.h"
#include "engine/options/engine_options.h"
#include "server/api/service.h"
#include "server/client/server_client.h"

// What the user asked for. `execute` returns the exit status, or throws an Error.
namespace stagepipe {

struct ModelCommand {
  EngineOptions engine{.is_the_program = true};
};

struct InspectCommand : ModelCommand {
  bool json = false;
  bool dot = false;
};

struct PlanCommand : ModelCommand {
  bool json = false;
  bool dot = false;
  std::filesystem::path output;
};

struct SplitCommand : ModelCommand {
  std::filesystem::path output;
};

struct RunCommand : ModelCommand {
  std::vector<std::filesystem::path> inputs;
  std::size_t random_count = 0;
  std::filesystem::path output_folder;
  bool verify = false;
  std::filesystem::path report;
  std::filesystem::path profile;
  std::filesystem::path trace;
  bool resume = false;
  std::optional<std::uint32_t> max_tokens;
};

struct ServeCommand : ModelCommand {
  RepositoryOptions repository;  // If there is no model.
  Service::Options service;
  std::filesystem::path trace;
};

struct ChatCommand : ModelCommand {
  ServerClient server;  // If there is no model.
  std::optional<std::string> system;
  std::optional<double> temperature;
  std::optional<std::uint32_t> max_tokens;
};

struct BenchCommand : ModelCommand {
  BenchOptions bench;
  std::vector<std::filesystem::path> inputs;
  bool json = false;
  std::filesystem::path svg;
};

struct DoctorCommand : ModelCommand {};

struct ReportCommand {
  ServerClient server;
  bool json = false;
};

struct StopCommand {
  ServerClient server;
};

// One of the ranks that `--ranks` starts.
struct RankCommand : ModelCommand {
  std::string socket;
  std::filesystem::path scratch;
};

using Command =
    std::variant<InspectCommand, PlanCommand, SplitCommand, RunCommand, ServeCommand, ChatCommand,
                 BenchCommand, DoctorCommand, ReportCommand, StopCommand, RankCommand>;

int execute(InspectCommand command);
int execute(PlanCommand command);
int execute(SplitCommand command);
int execute(const RunCommand& command);
int execute_text(const RunCommand& command);  // For inputs that TextJob takes.
int execute(const ServeCommand& command);
int execute(const ChatCommand& command);
int execute(BenchCommand command);
int execute(const DoctorCommand& command);
int execute(const ReportCommand& command);
int execute(const StopCommand& command);
int execute(const RankCommand& command);

}  // namespace stagepipe
