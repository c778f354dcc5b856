#include "engine/options/logging.h"

#include <mutex>

#include <spdlog/cfg/env.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "base/json.h"
#include "base/log_context.h"

namespace stagepipe {
namespace {

LogFormat current_format = LogFormat::text;

// The rank, the correlation ID and the message.
class Body final : public spdlog::custom_flag_formatter {
 public:
  explicit Body(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& line, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    const std::string_view message(line.payload.data(), line.payload.size());
    const CorrelationId* id = logged_microbatch();
    const std::optional<std::uint32_t> rank = logged_rank();
    if (format_ == LogFormat::json) {
      fmt::format_to(std::back_inserter(out), R"("rank":{},"correlation_id":{},"message":{})",
                     rank ? std::to_string(*rank) : "null",
                     id != nullptr ? id->to_string() : "null", json_string(message));
    } else {
      fmt::format_to(std::back_inserter(out), "{}{}{}", rank ? fmt::format("rank {}: ", *rank) : "",
                     id != nullptr ? fmt::format("microbatch {}: ", id->to_string()) : "", message);
    }
  }

  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<Body>(format_);
  }

 private:
  LogFormat format_;
};

}  // namespace

void start_logging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("stagepipe"));
  spdlog::cfg::load_env_levels("STAGEPIPE_LOG");
  set_log_format(LogFormat::text);
}

void log_to_stderr_unless_set_up() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (spdlog::default_logger()->name().empty()) start_logging();
  });
}

void set_log_format(LogFormat format) {
  current_format = format;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<Body>('*', format)
      .set_pattern(format == LogFormat::json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l",%*})"
                                             : "%^%l%$: %*");
  spdlog::set_formatter(std::move(formatter));
}

std::vector<std::string> log_arguments() {
  return {"--log-format", current_format == LogFormat::json ? "json" : "text", "--log-level",
          std::to_string(spdlog::get_level())};
}

}  // namespace stagepipe
