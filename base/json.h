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

}  // namespace stagepipe
