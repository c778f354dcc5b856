#pragma once

#include <filesystem>
#include <stop_token>

#include "partitioner/planning/planning.h"

namespace stagepipe {

// Throws `invalid` unless `folder` is missing, empty, or a bundle and nothing else.
void check_bundle_destination(const std::filesystem::path& folder);

// Copies each stage's weights a piece at a time. The folder appears whole, or stays as it was.
void write_bundle(const std::filesystem::path& folder, const SizedModel& model,
                  const Partition& partition, const TextFiles& text_files,
                  const std::stop_token& stop);

}  // namespace stagepipe
