#pragma once

#include <filesystem>

#include "store/hub/transfer.h"

namespace stagepipe {

// Downloads `bytes` bytes to `blob`, by way of `blob`.incomplete, from which a broken download goes
// on: at once, or in a later process. Waits if another process is downloading the same blob.
// A blob that is named after a SHA-256 is checked against it. `name` is for messages.
void download(Transfer transfer, const std::filesystem::path& blob, std::uint64_t bytes,
              const std::string& name, const std::stop_token& stop);

}  // namespace stagepipe
