#include <fmt/format.h>

#include "cli/commands/commands.h"
#include "cli/tables.h"
#include "coordinator/http/client.h"
#include "runtime/text/json.h"

namespace stagepipe {

using namespace std::chrono_literals;

int execute(const ReportCommand& command) {
  const std::string json = http_call(command.server, "GET", "/api/v1/memory", 60s);
  proto::Report report;
  try {
    from_json(json, report);
  } catch (const Error&) {
    fail(ErrorKind::failed, "{} is not a stagepipe server; give its address with --url",
         command.server.url());
  }
  fmt::print("{}", command.json ? json : format_report(report));
  return 0;
}

int execute(const StopCommand& command) {
  std::ignore = http_call(command.server, "POST", "/api/v1/stop", 600s);
  fmt::println("stopped {}", command.server.url());
  return 0;
}

}  // namespace stagepipe
