#include "base/json.h"

#include <boost/json/serialize.hpp>
#include <google/protobuf/json/json.h>

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {

std::string json_string(std::string_view text) {
  return boost::json::serialize(std::string_view(as_utf8(text)));
}

std::string to_json(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  check_invariant(google::protobuf::json::MessageToJsonString(message, &json, options).ok());
  return json;
}

void from_json(std::string_view json, google::protobuf::Message& message) {
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  const auto status = google::protobuf::json::JsonStringToMessage(json, &message, options);
  if (!status.ok()) fail(ErrorKind::invalid, "{}", printable(status.message()));
}

}  // namespace stagepipe
