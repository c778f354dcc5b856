#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace stagepipe {

// With its quotes. Bytes that are not UTF-8 are written as `printable` does.
[[nodiscard]] std::string json_string(std::string_view text);

// Indented, with snake_case keys, zero values present, and 64-bit numbers as numbers.
[[nodiscard]] std::string to_json(const google::protobuf::Message& message);

// Skips keys that `message` lacks. Throws `invalid`.
void from_json(std::string_view json, google::protobuf::Message& message);

// "[a,b]", of each item as `to_text` gives it. With "{}", the texts must be "key":value.
template <class Range, class ToText>
[[nodiscard]] std::string json_join(const Range& items, const ToText& to_text,
                                    std::string_view brackets = "[]") {
  std::string text(1, brackets.front());
  for (const auto& item : items) {
    if (text.size() > 1) text += ',';
    text += to_text(item);
  }
  return text + brackets.back();
}

}  // namespace stagepipe
