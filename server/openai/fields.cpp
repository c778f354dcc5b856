#include "server/openai/fields.h"

#include <ranges>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/byte_size.h"
#include "base/printable.h"
#include "base/utf8.h"

namespace stagepipe {

boost::json::value parse_request_json(std::string_view body) {
  constexpr std::size_t max_bytes = 16_MiB;
  if (body.size() > max_bytes)
    fail(ErrorKind::does_not_fit, "this route takes {} at most", format_bytes(max_bytes));
  boost::json::parse_options options;
  options.max_depth = 64;
  options.allow_invalid_utf16 = true;  // As JavaScript writes a text that is cut inside an emoji.
  options.numbers = boost::json::number_precision::precise;
  boost::system::error_code error;
  boost::json::value json =
      boost::json::parse(without_bom(body, "the request"), error, {}, options);
  if (error) fail(ErrorKind::invalid, "the request is not valid JSON: {}", error.message());
  return json;
}

Fields::Fields(const boost::json::value& object, std::string place)
    : object_(object.if_object()), place_(std::move(place)) {
  if (object_ != nullptr) return;
  throw FieldError(ErrorKind::invalid,
                   (place_.empty() ? "the request" : place_) + " must be a JSON object", place_);
}

const boost::json::value* Fields::find(std::string_view key) {
  asked_.emplace(key);
  const boost::json::value* value = object_->if_contains(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

const boost::json::value& Fields::need(std::string_view key) {
  if (const boost::json::value* value = find(key)) return *value;
  refuse(key, " is missing");
}

std::optional<Fields> Fields::object(std::string_view key) {
  const boost::json::value* value = find(key);
  return value != nullptr ? std::optional(Fields(*value, place_of(key))) : std::nullopt;
}

std::optional<std::string> Fields::text(std::string_view key) {
  return find(key) != nullptr ? std::optional(needed_text(key)) : std::nullopt;
}

std::string Fields::needed_text(std::string_view key) {
  if (const boost::json::string* text = need(key).if_string()) return std::string(*text);
  refuse(key, " must be a string");
}

std::optional<bool> Fields::flag(std::string_view key) {
  const boost::json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_bool()) refuse(key, " must be true or false");
  return value->get_bool();
}

std::optional<double> Fields::number(std::string_view key) {
  const boost::json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) refuse(key, " must be a number");
  return value->to_number<double>();
}

std::optional<std::int64_t> Fields::integer(std::string_view key, std::int64_t lowest,
                                            std::int64_t highest) {
  const boost::json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  const auto number = value->try_to_number<std::int64_t>();
  if (number && *number >= lowest && *number <= highest) return *number;
  refuse(key, fmt::format(" must be a whole number from {} to {}", lowest, highest));
}

Tokens Fields::tokens_in(const boost::json::value& list, std::string_view key) const {
  if (!list.is_array()) refuse(key, " must be a list of token numbers");
  Tokens tokens;
  for (const boost::json::value& item : list.get_array()) {
    const auto token = item.try_to_number<std::int32_t>();
    if (!token || *token < 0)
      refuse(key, " has something that is no token number among its tokens");
    tokens.push_back(*token);
  }
  return tokens;
}

void Fields::skip(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) asked_.emplace(key);
}

void Fields::allow_only(std::string_view key, const boost::json::value& usual) {
  if (const boost::json::value* value = find(key); value != nullptr && *value != usual)
    refuse(key, " is supported only as " + serialize(usual), "unsupported_value");
}

void Fields::refuse_the_rest() const {
  for (const auto& member : *object_) {
    const std::string_view key = member.key();
    if (!member.value().is_null() && !asked_.contains(key))
      refuse(key.substr(0, 100), " is not supported; check its spelling, or leave it out",
             "unsupported_parameter");
  }
}

std::string Fields::place_of(std::string_view key) const {
  return place_ + (place_.empty() ? "" : ".") + printable(key);
}

void Fields::refuse(std::string_view key, std::string_view rest, std::string code) const {
  throw FieldError(ErrorKind::invalid, place_of(key) + std::string(rest), place_of(key),
                   std::move(code));
}

std::span<const boost::json::value> texts_or_tokens(Fields& fields, std::string_view key,
                                                    std::size_t most) {
  const boost::json::value& value = fields.need(key);
  if (value.is_string()) return {&value, 1};
  const boost::json::array* list = value.if_array();
  if (list == nullptr || list->empty())
    fields.refuse(key,
                  " must be a string, a list of tokens, or a list of either that is not empty");
  if (list->front().is_number()) return {&value, 1};
  if (list->size() > most)
    fields.refuse(key, fmt::format(" has {} items; send {} at most at once", list->size(), most));
  for (const auto& [index, item] : std::views::enumerate(*list)) {
    if (!item.is_string() && !item.is_array())
      fields.refuse(key, fmt::format("[{}] must be a string or a list of tokens", index));
  }
  return *list;
}

}  // namespace stagepipe
