#include "text/tokenizer/setting.h"

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe::tokenizing {

Setting::Setting(simdjson::dom::parser& parser, std::string_view json) : key_("tokenizer") {
  if (json.size() > max_file_bytes)
    fail(ErrorKind::invalid, "the tokenizer has more than {} bytes", max_file_bytes);
  if (json.starts_with("\xEF\xBB\xBF")) json.remove_prefix(3);
  auto error = parser.allocate(json.size(), max_json_depth);
  if (error == simdjson::SUCCESS)
    error = parser.parse(json.data(), json.size()).get(value_.emplace());
  if (error != simdjson::SUCCESS)
    fail(ErrorKind::invalid, "cannot read the tokenizer's JSON: {}",
         simdjson::error_message(error));
}

Setting::Setting(std::string_view key, simdjson::dom::element value) : key_(key) {
  if (!value.is_null()) value_ = value;
}

template <class Type>
Type Setting::as(std::string_view expected) const {
  Type result{};
  if (!value_ || value_->get(result) != simdjson::SUCCESS)
    fail(ErrorKind::invalid, "{} must be {}", quote(key_), expected);
  return result;
}

Setting Setting::operator[](std::string_view key) const {
  simdjson::dom::element value;
  const bool found = as<simdjson::dom::object>("an object")[key].get(value) == simdjson::SUCCESS;
  return found ? Setting(key, value) : Setting(key);
}

std::vector<Setting> Setting::items(std::size_t max) const {
  std::vector<Setting> result;
  for (const simdjson::dom::element item : as<simdjson::dom::array>("a list")) {
    if (result.size() == max)
      fail(ErrorKind::invalid, "{} has more than {} items", quote(key_), max);
    result.push_back({key_, item});
  }
  return result;
}

std::pair<Setting, Setting> Setting::pair() const {
  const auto list = as<simdjson::dom::array>("made of pairs");
  if (list.size() != 2) fail(ErrorKind::invalid, "{} must be made of pairs", quote(key_));
  return {{key_, *list.begin()}, {key_, *++list.begin()}};
}

std::vector<std::pair<std::string_view, Setting>> Setting::members() const {
  std::vector<std::pair<std::string_view, Setting>> result;
  for (const auto [key, value] : as<simdjson::dom::object>("an object")) {
    if (result.size() == max_tokens)
      fail(ErrorKind::invalid, "{} has more than {} items", quote(key_), max_tokens);
    result.emplace_back(key, Setting(key, value));
  }
  return result;
}

std::string_view Setting::text(std::size_t max_bytes) const {
  const auto result = as<std::string_view>("a string");
  if (result.size() > max_bytes)
    fail(ErrorKind::invalid, "{} has a string of more than {} bytes", quote(key_), max_bytes);
  return result;
}

std::string Setting::text_or(std::string_view otherwise) const {
  return std::string(value_ ? text() : otherwise);
}

std::string Setting::character() const {
  if (!is_one_character(text())) fail(ErrorKind::invalid, "{} must be one character", quote(key_));
  return std::string(text());
}

bool Setting::flag_or(bool otherwise) const {
  return value_ ? as<bool>("true or false") : otherwise;
}

double Setting::number() const { return as<double>("a number"); }

std::size_t Setting::count(std::size_t max) const {
  const auto result = as<std::uint64_t>("a whole number");
  if (result > max) fail(ErrorKind::invalid, "{} must be at most {}", quote(key_), max);
  return result;
}

std::vector<Setting> Setting::steps(std::string_view key) const {
  if (!value_) return {};
  if ((*this)["type"].text() != "Sequence") return {*this};
  std::vector<Setting> result;
  for (Setting item : (*this)[key].items(max_steps)) {
    item.key_ = key_;
    result.append_range(item.steps(key));
    if (result.size() > max_steps)
      fail(ErrorKind::invalid, "{} has more than {} steps", quote(key_), max_steps);
  }
  return result;
}

void Setting::refuse() const {
  fail(ErrorKind::unsupported, "the tokenizer's {} {} is not supported", key_,
       quote(is_text() ? text() : (*this)["type"].text()));
}

}  // namespace stagepipe::tokenizing
