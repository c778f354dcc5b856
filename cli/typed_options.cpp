#include "cli/typed_options.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {

CLI::Option* add_text(CLI::App& app, const std::string& name, const std::string& type,
                      const std::function<void(const std::string&)>& read,
                      const std::string& help) {
  const auto read_all = [name, read](const std::vector<std::string>& texts) {
    try {
      for (const std::string& text : texts) read(text);
    } catch (const Error& error) {
      throw error.at(name);
    }
    return true;
  };
  return app.add_option(name, read_all, help)->type_name(type)->take_all();
}

void add_address(CLI::App& app, const std::string& name, Address& address,
                 const std::string& help) {
  add_text(
      app, name, name == "--url" ? "URL" : "HOST:PORT",
      [&address, name](const std::string& text) {
        address = Address::parse(text, name == "--url" ? 443 : 8000);
      },
      help);
}

void add_bytes(CLI::App& app, const std::string& name, std::uint64_t& bytes,
               const std::string& help) {
  add_text(
      app, name, "SIZE", [&](const std::string& text) { bytes = parse_bytes(text); },
      help + ". Default: " + format_bytes(bytes));
}

void add_seconds(CLI::App& app, const std::string& name, double& seconds, double lowest,
                 const std::string& help) {
  add_number(app, name, seconds, lowest, 1e7, fmt::format("{}. Default: {}", help, seconds));
}

void add_choice(CLI::App& app, const std::string& name, const std::string& first,
                const std::string& second, const std::function<void(bool)>& choose,
                const std::string& help) {
  add_text(
      app, name, first + "|" + second,
      [=](const std::string& text) {
        const std::string word = lowercase(trim(text));
        if (word != first && word != second)
          fail(ErrorKind::invalid, "{} is neither {} nor {}", quote(text), first, second);
        choose(word == second);
      },
      help);
}

}  // namespace stagepipe
