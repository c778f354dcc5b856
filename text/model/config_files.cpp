#include "text/model/config_files.h"

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"

namespace stagepipe {

std::optional<std::string> ConfigFiles::contents(const std::string& name) const {
  const auto found = paths_.find(name);
  return found == paths_.end() ? std::nullopt : std::optional(read_text_file(found->second));
}

const boost::json::value& ConfigFiles::find(const std::string& name, std::string_view pointer) {
  boost::system::error_code error;
  if (!documents_.contains(name)) {
    boost::json::parse_options options;
    options.allow_infinity_and_nan = true;  // Python writes them.
    options.numbers = boost::json::number_precision::precise;
    boost::json::value document =
        boost::json::parse(contents(name).value_or("null"), error, {}, options);
    if (error)
      fail(ErrorKind::invalid, "{} is not JSON: {}", quote(paths_.at(name).string()),
           error.message());
    documents_.emplace(name, std::move(document));
  }
  static const boost::json::value null;
  const boost::json::value* found = documents_.at(name).find_pointer(pointer, error);
  return found != nullptr ? *found : null;
}

template <class Wanted>
std::optional<Wanted> ConfigFiles::get(const std::string& name, std::string_view pointer,
                                       std::string_view what) {
  const auto value = boost::json::try_value_to<std::optional<Wanted>>(find(name, pointer));
  if (value) return *value;
  fail(ErrorKind::invalid, "in {}, {} must be {}", quote(paths_.at(name).string()),
       printable(pointer.substr(1)), what);
}

std::optional<double> ConfigFiles::number(const std::string& name, std::string_view pointer) {
  return get<double>(name, pointer, "a number");
}

std::optional<bool> ConfigFiles::flag(const std::string& name, std::string_view pointer) {
  return get<bool>(name, pointer, "true or false");
}

std::optional<std::string> ConfigFiles::text(const std::string& name, std::string_view pointer) {
  return get<std::string>(name, pointer, "a string");
}

std::optional<std::string> ConfigFiles::special_token(const std::string& role) {
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (const boost::json::value& token = find(name, "/" + role); !token.is_null())
      return text(name, "/" + role + (token.is_object() ? "/content" : ""));
  }
  return std::nullopt;
}

}  // namespace stagepipe
