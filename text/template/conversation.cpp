#include "text/template/conversation.h"

#include <string>

#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

// A value in `messages`, and the way to it.
struct MessagePart {
  [[noreturn]] void must_be(std::string_view what) const {
    fail(ErrorKind::invalid, "{} must be {}", place, what);
  }

  [[nodiscard]] const boost::json::object& object() const {
    if (!value.is_object()) must_be("an object");
    return value.get_object();
  }

  [[nodiscard]] std::string_view string() const {
    if (!value.is_string()) must_be("a string");
    return value.get_string();
  }

  [[nodiscard]] std::size_t size() const {
    if (!value.is_array()) must_be("a list");
    return value.get_array().size();
  }

  [[nodiscard]] MessagePart item(std::size_t index) const {
    return {value.get_array()[index], fmt::format("{}[{}]", place, index)};
  }

  // Null if it is not there.
  [[nodiscard]] MessagePart member(std::string_view key) const {
    static const boost::json::value null;
    const boost::json::value* found = object().if_contains(key);
    return {found != nullptr ? *found : null, fmt::format("{}.{}", place, key)};
  }

  [[nodiscard]] boost::json::object without_nulls() const {
    boost::json::object result;
    for (const auto& entry : object()) {
      if (!entry.value().is_null()) result[entry.key()] = entry.value();
    }
    return result;
  }

  const boost::json::value& value;
  std::string place;
};

std::string joined_content(const MessagePart& content) {
  if (!content.value.is_array()) content.must_be("a string or a list of parts");
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const MessagePart part = content.item(i);
    if (const std::string_view type = part.member("type").string(); type != "text") {
      fail(ErrorKind::unsupported, "{}: a part of type {} is not supported, only 'text'",
           part.place, quote(type));
    }
    if (i > 0) text += '\n';
    text += part.member("text").string();
  }
  return text;
}

boost::json::value parsed_call_arguments(const MessagePart& arguments) {
  if (arguments.value.is_object()) return arguments.value;
  if (arguments.value.is_null() || arguments.string().empty()) return boost::json::object();
  boost::json::parse_options options;
  options.max_depth = 64;
  options.numbers = boost::json::number_precision::precise;
  boost::system::error_code error;
  boost::json::value parsed = boost::json::parse(arguments.string(), error, {}, options);
  if (!error && parsed.is_null()) return boost::json::object();
  // An agent sends a call that came out malformed back as it was, with an error as its result.
  return !error && parsed.is_object() ? parsed : arguments.value;
}

boost::json::array converted_tool_calls(const MessagePart& calls) {
  boost::json::array result;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const MessagePart function = calls.item(i).member("function");
    boost::json::object converted = function.without_nulls();
    converted["name"] = function.member("name").string();
    converted["arguments"] = parsed_call_arguments(function.member("arguments"));
    result.emplace_back(calls.item(i).without_nulls()).get_object()["function"] =
        std::move(converted);
  }
  return result;
}

boost::json::object converted_message(const MessagePart& message) {
  boost::json::object result = message.without_nulls();
  for (const std::string_view key : {"function_call", "audio", "images", "prefix", "partial"}) {
    const MessagePart other = message.member(key);
    if (!other.value.is_null() && other.value != false && other.value != boost::json::array())
      fail(ErrorKind::unsupported, "{} is not supported", other.place);
  }
  const std::string_view role = message.member("role").string();
  if (role == "developer") result["role"] = "system";
  if (role != "assistant" && !result.contains("content"))
    fail(ErrorKind::invalid, "{}.content is missing", message.place);
  if (const MessagePart content = message.member("content");
      !content.value.is_null() && !content.value.is_string())
    result["content"] = joined_content(content);
  if (const MessagePart calls = message.member("tool_calls"); !calls.value.is_null()) {
    result["tool_calls"] = converted_tool_calls(calls);
    if (calls.size() == 0) result.stable_erase("tool_calls");
  }
  for (const std::string_view key : {"reasoning_content", "thinking", "reasoning"}) {
    const MessagePart reasoning = message.member(key);
    if (reasoning.value.is_null()) continue;
    result["reasoning_content"] = reasoning.string();
    result.emplace("thinking", reasoning.string());
    break;
  }
  return result;
}

}  // namespace

boost::json::array to_conversation(const boost::json::value& messages) {
  const MessagePart all = {messages, "messages"};
  if (all.size() == 0) all.must_be("a list of at least one message");
  boost::json::array result;
  for (std::size_t i = 0; i < all.size(); ++i) result.emplace_back(converted_message(all.item(i)));
  return result;
}

}  // namespace stagepipe
