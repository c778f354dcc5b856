#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <boost/json/value.hpp>

namespace stagepipe {

// The JSON files that came with a model, each read when it is first asked for.
class ConfigFiles {
 public:
  using Paths = std::map<std::string, std::filesystem::path>;  // By their usual names.

  explicit ConfigFiles(Paths paths) : paths_(std::move(paths)) {}

  [[nodiscard]] std::optional<std::string> contents(const std::string& name) const;

  // Null if there is no such file, or nothing at that JSON pointer. These throw `invalid` for a
  // file that is not JSON, and for a value of another type.
  [[nodiscard]] const boost::json::value& find(const std::string& name, std::string_view pointer);
  [[nodiscard]] std::optional<double> number(const std::string& name, std::string_view pointer);
  [[nodiscard]] std::optional<bool> flag(const std::string& name, std::string_view pointer);
  [[nodiscard]] std::optional<std::string> text(const std::string& name, std::string_view pointer);

  // The spelling of the token with a role such as "eos_token".
  [[nodiscard]] std::optional<std::string> special_token(const std::string& role);

 private:
  template <class Wanted>
  [[nodiscard]] std::optional<Wanted> get(const std::string& name, std::string_view pointer,
                                          std::string_view what);

  Paths paths_;
  std::map<std::string, boost::json::value> documents_;
};

}  // namespace stagepipe
