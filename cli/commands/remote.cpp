#include <fmt/format.h>

#include "base/json.h"
#include "cli/commands/commands.h"
#include "cli/terminal/tables.h"

namespace stagepipe {

using namespace std::chrono_literals;

int execute(const ReportCommand& command) {
  const std::string json = command.server.call("GET", "/api/v1/memory", 60s);
  proto::Report report;
  try {
    from_json(json, report);
  } catch (const Error&) {
    fail(ErrorKind::failed, "{} is not a stagepipe server; give its address with --url",
         command.server.address.url());
  }
  fmt::print("{}", command.json ? json : format_report(report));
  return 0;
}

int execute(const StopCommand& command) {
  std::ignore = command.server.call("POST", "/api/v1/stop", 600s);
  fmt::println("stopped {}", command.server.address.url());
  return 0;
}

}  // namespace stagepipe
