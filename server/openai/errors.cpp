#include "server/openai/errors.h"

#include "base/json.h"

namespace stagepipe {
namespace {

Error as_openai_error(const std::exception& exception) {
  const Error error = to_error(exception);
  return {error.kind() == ErrorKind::unsupported ? ErrorKind::invalid : error.kind(), error.what()};
}

}  // namespace

std::string openai_error_json(const std::exception& exception) {
  const Error error = as_openai_error(exception);
  const auto* detail = dynamic_cast<const FieldError*>(&exception);
  const auto or_null = [](const std::string& text) {
    return text.empty() ? "null" : json_string(text);
  };
  std::string code = detail != nullptr ? detail->code() : "";
  if (error.kind() == ErrorKind::unauthenticated) code = "invalid_api_key";
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                     json_string(error.what()),
                     status_for(error.kind()) < 500 ? "invalid_request_error" : "server_error",
                     or_null(detail != nullptr ? detail->field() : ""), or_null(code));
}

HttpReply openai_error_reply(const std::exception& exception) {
  return failure_reply(openai_error_json(exception), as_openai_error(exception).kind());
}

}  // namespace stagepipe
