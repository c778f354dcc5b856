#include "engine/options/option.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/byte_size.h"

namespace stagepipe {

void Option::set(const std::string& text) const {
  try {
    read(text);
  } catch (const Error& error) {
    throw error.at(name);
  }
}

Option flag_option(std::string name, std::function<void()> set, std::string help) {
  Option option = choice_option(
      std::move(name), {"true", "false"},
      [set = std::move(set)](std::size_t word) {
        if (word == 0) set();
      },
      std::move(help));
  option.value.clear();
  return option;
}

Option path_option(std::string name, std::string value, std::filesystem::path& path,
                   std::string help) {
  return {std::move(name), std::move(value), [&path](const std::string& text) { path = text; },
          std::move(help)};
}

Option bytes_option(std::string name, std::uint64_t& bytes, const std::string& help) {
  return {std::move(name), "SIZE", [&bytes](const std::string& text) { bytes = parse_bytes(text); },
          help + ". Default: " + format_bytes(bytes)};
}

Option seconds_option(std::string name, double& seconds, double lowest, const std::string& help) {
  Option option = number_option(std::move(name), seconds, lowest, 1e7,
                                fmt::format("{}. Default: {}", help, seconds));
  option.value = "SECONDS";
  return option;
}

Option choice_option(std::string name, std::vector<std::string> words,
                     std::function<void(std::size_t)> choose, std::string help) {
  std::string value = fmt::format("{}", fmt::join(words, "|"));
  auto read = [words = std::move(words), choose = std::move(choose)](const std::string& text) {
    const auto found = std::ranges::find(words, lowercase(trim(text)));
    if (found == words.end())
      fail(ErrorKind::invalid, "{} is neither {}", quote(text), fmt::join(words, " nor "));
    choose(found - words.begin());
  };
  return {std::move(name), std::move(value), std::move(read), std::move(help)};
}

}  // namespace stagepipe
