#pragma once

#include "engine/options/engine_options.h"

namespace stagepipe {

// The verdict is "ok", "info", "warn" or "FAIL".
using OnFinding =
    std::function<void(std::string_view verdict, std::string_view subject, std::string_view text)>;

// Starts ranks with no model, and tries their hosts, links and devices. Whether nothing failed.
[[nodiscard]] bool examine_hosts(const EngineOptions& options, const OnFinding& on_finding,
                                 const std::stop_token& stop);

}  // namespace stagepipe
