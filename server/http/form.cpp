#include "server/http/form.h"

#include <boost/beast/http/rfc7230.hpp>

#include "base/words.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_form_fields = 64;
constexpr std::size_t max_field_header_bytes = 16384;

// Of a header such as `form-data; name="file"`. Empty if it has none of that name.
std::string header_parameter(std::string_view header, std::string_view name) {
  header.remove_prefix(std::min(header.find(';'), header.size()));
  for (const auto& [key, value] : boost::beast::http::param_list(header)) {
    if (lowercase(key) == name) return value;
  }
  return "";
}

std::string name_in_headers(std::string_view headers) {
  for (const std::string_view line : split(headers, '\n')) {
    if (lowercase(line).starts_with("content-disposition:"))
      return header_parameter(trim(line), "name");
  }
  return "";
}

}  // namespace

std::vector<FormField> parse_form(const HttpRequest& request) {
  const std::string_view type = request.header("content-type");
  const std::string boundary = header_parameter(type, "boundary");
  if (!lowercase(type).starts_with("multipart/form-data") || boundary.empty() ||
      boundary.size() > 200) {
    fail(ErrorKind::invalid,
         "this route takes multipart/form-data, as `curl -F file=@speech.wav` sends it");
  }
  const std::string delimiter = "\r\n--" + boundary;
  const std::string_view body = request.body.text();
  const auto after = [&](std::string_view mark, std::size_t from, std::size_t end) {
    const std::size_t found = body.substr(0, end).find(mark, from);
    if (found != std::string_view::npos) return found + mark.size();
    fail(ErrorKind::invalid, "the form is cut short, or has another boundary than its header says");
  };
  std::vector<FormField> fields;
  for (std::size_t place = after(delimiter.substr(2), 0, body.size());
       !body.substr(place).starts_with("--");) {
    if (fields.size() == max_form_fields)
      fail(ErrorKind::invalid, "a form may have {} fields at most", max_form_fields);
    const std::size_t start = after("\r\n\r\n", place, place + max_field_header_bytes);
    const std::size_t end = after(delimiter, start, body.size());
    fields.emplace_back(name_in_headers(body.substr(place, start - place)),
                        request.body.slice(start, end - delimiter.size() - start));
    place = end;
  }
  return fields;
}

}  // namespace stagepipe
