#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/words.h"

namespace stagepipe {

// One option as people type it, bound to what it sets.
struct Option {
  std::string name;                              // With its dashes.
  std::string value;                             // What --help calls it. Empty for a flag.
  std::function<void(const std::string&)> read;  // Each time that it is given. Throws `invalid`.
  std::string help;

  // The same, with its name in the error.
  void set(const std::string& text) const;
};
using Options = std::vector<Option>;

[[nodiscard]] Option flag_option(std::string name, std::function<void()> set, std::string help);

[[nodiscard]] Option path_option(std::string name, std::string value, std::filesystem::path& path,
                                 std::string help);

[[nodiscard]] Option bytes_option(std::string name, std::uint64_t& bytes, const std::string& help);

[[nodiscard]] Option seconds_option(std::string name, double& seconds, double lowest,
                                    const std::string& help);

// `choose` gets the word's place.
[[nodiscard]] Option choice_option(std::string name, std::vector<std::string> words,
                                   std::function<void(std::size_t)> choose, std::string help);

template <class Number, class Target>
[[nodiscard]] Option number_option(std::string name, Target& target, Number lowest, Number highest,
                                   std::string help) {
  const auto read = [&target, lowest, highest](const std::string& text) {
    target = parse_in_range(text, lowest, highest);
  };
  return {std::move(name), std::is_integral_v<Number> ? "N" : "X", read, std::move(help)};
}

}  // namespace stagepipe
