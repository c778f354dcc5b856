#include "text/tool_call.h"

#include <string_view>

#include <boost/json/parse.hpp>

namespace stagepipe {

bool ToolCallScanner::take(char byte) {
  if (within_ != Within::structure) {
    if (static_cast<unsigned char>(byte) < ' ') return false;
    if (within_ == Within::escape) {
      within_ = Within::string;
    } else if (byte == '"' || byte == '\\') {
      within_ = byte == '"' ? Within::structure : Within::escape;
    }
  } else {
    if (is_complete() || byte == '<' || (text_.empty() && byte != '{')) return false;
    if (byte == '"') within_ = Within::string;
    if (byte == '{' || byte == '[') ++depth_;
    if (depth_ == 1 && std::string_view("{:,}").contains(byte)) separators_.push_back(text_.size());
    if (byte == '}' || byte == ']') --depth_;
  }
  text_ += byte;
  return true;
}

std::optional<ToolCall> ToolCallScanner::call(bool needs_arguments) const {
  boost::json::parse_options options;
  options.max_depth = 64;
  boost::system::error_code error;
  const boost::json::value json = boost::json::parse(text_, error, {}, options);
  if (error) return std::nullopt;
  // With a key given twice, the members would not line up with the separators.
  if (2 * json.get_object().size() + 1 != separators_.size()) return std::nullopt;
  ToolCall call;
  std::size_t colon = 1;
  for (const auto& member : json.get_object()) {
    const std::string_view key = member.key();
    if (key == "name" && member.value().is_string()) {
      call.name = member.value().get_string();
    } else if ((key == "arguments" || key == "parameters") && member.value().is_object() &&
               call.arguments.empty()) {
      const std::size_t start = text_.find('{', separators_[colon]);
      call.arguments =
          text_.substr(start, text_.rfind('}', separators_[colon + 1] - 1) + 1 - start);
    } else if (key != "type" && key != "id") {
      return std::nullopt;
    }
    colon += 2;
  }
  if (call.name.empty() || (needs_arguments && call.arguments.empty())) return std::nullopt;
  if (call.arguments.empty()) call.arguments = "{}";
  return call;
}

}  // namespace stagepipe
