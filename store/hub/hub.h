#pragma once

#include <filesystem>
#include <stop_token>
#include <string_view>
#include <vector>

namespace stagepipe {

inline constexpr std::string_view hub_scheme = "hf://";

struct FetchedModel {
  std::vector<std::filesystem::path> graphs;  // As `usual_graphs` gives them.
  std::string folder_name;  // Of the folder or repository that the address named, if not a file.
  bool lacks_text = false;  // Some of the files for text may be missing.
};

// Gets hf://OWNER/REPO[@REVISION][/FILE or FOLDER], its external data and its configuration into
// the cache that Hugging Face's own tools use. If the Hub is out of reach, what is cached is used.
[[nodiscard]] FetchedModel fetch_from_hub(std::string_view address, bool with_text,
                                          const std::stop_token& stop);

}  // namespace stagepipe
