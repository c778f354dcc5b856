#pragma once

#include "engine/options/option.h"
#include "server/api/service.h"

namespace stagepipe {

// Each sets what it is given, which must outlive it.
[[nodiscard]] Option key_file_option(std::filesystem::path& file);
[[nodiscard]] Options service_options(Service::Options& service);

}  // namespace stagepipe
