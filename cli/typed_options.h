#pragma once

#include <functional>
#include <string>

#include <CLI/CLI.hpp>

#include "base/words.h"
#include "engine/options/option_values.h"
#include "server/http/address.h"

namespace stagepipe {

// An option whose text `read` takes, each time that it is given.
CLI::Option* add_text(CLI::App& app, const std::string& name, const std::string& type,
                      const std::function<void(const std::string&)>& read, const std::string& help);

void add_address(CLI::App& app, const std::string& name, Address& address, const std::string& help);

void add_bytes(CLI::App& app, const std::string& name, std::uint64_t& bytes,
               const std::string& help);

void add_seconds(CLI::App& app, const std::string& name, double& seconds, double lowest,
                 const std::string& help);

// `choose` gets whether it was the second.
void add_choice(CLI::App& app, const std::string& name, const std::string& first,
                const std::string& second, const std::function<void(bool)>& choose,
                const std::string& help);

template <class Number, class Target>
CLI::Option* add_number(CLI::App& app, const std::string& name, Target& target, Number lowest,
                        Number highest, const std::string& help) {
  const auto read = [&target, lowest, highest](const std::string& text) {
    target = parse_in_range(text, lowest, highest);
  };
  return add_text(app, name, std::is_integral_v<Number> ? "N" : "SECONDS", read, help);
}

}  // namespace stagepipe
