#include "server/kserve/json_body.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "base/utf8.h"

namespace stagepipe {

namespace dom = simdjson::dom;

dom::object parse_object(dom::parser& parser, const Buffer& body) {
  constexpr std::size_t max_bytes = 16_MiB;
  if (body.size() > max_bytes)
    fail(ErrorKind::does_not_fit, "this route takes {} at most", format_bytes(max_bytes));
  if (body.size() == 0) fail(ErrorKind::invalid, "the request is empty; it needs a JSON object");
  const std::string_view text = without_bom(body.text(), "the request");
  dom::element document;
  if (const simdjson::error_code error =
          parser.parse(text.data(), text.size(), false).get(document)) {
    fail(ErrorKind::invalid, "the request is not valid JSON: {}", simdjson::error_message(error));
  }
  if (!document.is_object()) fail(ErrorKind::invalid, "the request must be a JSON object");
  return document.get_object().value();
}

bool wants_only_ready(const Buffer& body) {
  dom::parser parser;
  bool ready = false;
  return body.size() > 0 && parse_object(parser, body)["ready"].get(ready) == simdjson::SUCCESS &&
         ready;
}

std::vector<std::string> parameter_names(const Buffer& body) {
  dom::parser parser;
  dom::object parameters;
  std::vector<std::string> names;
  if (body.size() == 0 ||
      parse_object(parser, body)["parameters"].get(parameters) != simdjson::SUCCESS)
    return names;
  for (const auto [name, value] : parameters) names.emplace_back(name);
  return names;
}

}  // namespace stagepipe
