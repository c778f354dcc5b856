#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace stagepipe {

// `text`, which must be UTF-8, as a JSON string with its quotes.
[[nodiscard]] std::string json_string(std::string_view text);

// Indented, with snake_case keys, zero values present, and 64-bit numbers as numbers.
[[nodiscard]] std::string to_json(const google::protobuf::Message& message);

// Skips keys that `message` lacks. Throws `invalid`.
void from_json(std::string_view json, google::protobuf::Message& message);

}  // namespace stagepipe
