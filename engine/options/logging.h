#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stagepipe {

enum class LogFormat : std::uint8_t { text, json };

// To stderr, at the level in STAGEPIPE_LOG. Call these before other threads log.
void start_logging();
// For a library: a program that has named a default logger of its own keeps it.
void log_to_stderr_unless_set_up();
void set_log_format(LogFormat format);

// What makes a rank that we start log as we do.
[[nodiscard]] std::vector<std::string> log_arguments();

}  // namespace stagepipe
