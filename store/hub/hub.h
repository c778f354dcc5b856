#pragma once

#include <filesystem>
#include <stop_token>
#include <string_view>

namespace stagepipe {

inline constexpr std::string_view hub_scheme = "hf://";

// Gets hf://OWNER/REPO[@REVISION][/FILE] and its external data into the cache that Hugging Face's
// own tools use, and returns its path there. If the Hub is out of reach, what is cached is used.
[[nodiscard]] std::filesystem::path fetch_from_hub(std::string_view address,
                                                   const std::stop_token& stop);

}  // namespace stagepipe
