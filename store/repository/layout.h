#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

// A model repository on disk: ROOT/NAME/VERSION/. Each call throws `invalid` for what cannot be
// read.
namespace stagepipe {

[[nodiscard]] std::vector<std::string> model_names_in(const std::filesystem::path& root);

// A model's folder at one moment.
struct ModelSnapshot {
  struct Version {
    std::filesystem::path folder;
    std::string stamp;  // It changes with any of its files, and with those beside the versions.

    bool operator==(const Version&) const = default;
  };

  std::filesystem::path folder;
  std::map<std::uint64_t, Version> versions;
  std::filesystem::path written_file;  // One that a process on this host has open for writing.

  bool operator==(const ModelSnapshot&) const = default;
};

// Throws `not_found` unless `name` is one of the models, and refuses a link that leads out of the
// repository. That may itself be a link, which is followed anew each time.
[[nodiscard]] ModelSnapshot look_at_model(const std::filesystem::path& repository,
                                          const std::string& name);

// `relative` to `folder`, which is the model's or a version's. Refuses a path that is missing, or
// leads out of it.
[[nodiscard]] std::filesystem::path file_of_model(const ModelSnapshot& model,
                                                  const std::filesystem::path& folder,
                                                  const std::string& relative);

}  // namespace stagepipe
