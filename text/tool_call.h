#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stagepipe {

struct ToolCall {
  std::size_t index = 0;  // Among the calls of its reply.
  std::string name;
  std::string arguments;  // A JSON object, as the model wrote it.
};

// Takes the JSON object of a tool call byte by byte, to find where it ends.
class ToolCallScanner {
 public:
  // Returns false, and leaves the byte, if that cannot continue the object.
  bool take(char byte);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool is_complete() const { return !text_.empty() && depth_ == 0; }

  // Nothing unless it is valid JSON with a `name`, and an object as `arguments` or `parameters`.
  [[nodiscard]] std::optional<ToolCall> call(bool needs_arguments) const;

 private:
  enum class Within : std::uint8_t { structure, string, escape };

  std::string text_;
  std::vector<std::size_t> separators_;  // The outer object's braces, colons and commas.
  std::size_t depth_ = 0;
  Within within_ = Within::structure;
};

}  // namespace stagepipe
