#pragma once

#include "server/http/message.h"

namespace stagepipe {

// A refusal that OpenAI's clients can trace to a field.
class FieldError : public Error {
 public:
  FieldError(ErrorKind kind, const std::string& message, std::string field, std::string code = "")
      : Error(kind, message), field_(std::move(field)), code_(std::move(code)) {}

  [[nodiscard]] const std::string& field() const { return field_; }
  [[nodiscard]] const std::string& code() const { return code_; }

 private:
  std::string field_;
  std::string code_;
};

// `{"error": {"message", "type", "param", "code"}}`. What is `unsupported` gets 400, which clients
// do not try again.
[[nodiscard]] std::string openai_error_json(const std::exception& exception);
[[nodiscard]] HttpReply openai_error_reply(const std::exception& exception);

}  // namespace stagepipe
