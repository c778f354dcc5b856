#include "text/template/formatting.h"

#include <charconv>

#include "base/error.h"
#include "base/printable.h"
#include "text/template/printing.h"

namespace stagepipe::jinja {
namespace {

[[noreturn]] void refuse_format(std::string_view field) { refuse("the format " + quote(field)); }

}  // namespace

String format_percent(const String& pattern, const Value& values) {
  Arguments arguments(values.is(Kind::tuple) ? iterate(values) : List{values});
  spend_on_bytes(pattern.size());
  String out;
  std::size_t written = 0;
  for (std::size_t at = 0; (at = pattern.view().find('%', at)) != String::npos; written = at += 2) {
    spend_steps();
    out.append(pattern.part(written, at - written));
    const std::string_view field = pattern.view().substr(at, 2);
    if (field == "%%") {
      out.append(pattern.part(at, 1));
      continue;
    }
    const Value value = arguments.take();
    if (field != "%s" && (field != "%d" || !value.is(Kind::integer))) refuse_format(field);
    out.append(to_string(value));
  }
  arguments.check_all_taken("%");
  out.append(pattern.part(written));
  return out;
}

String format_braces(const String& pattern, Arguments& arguments) {
  const List positional = arguments.take_positional();
  const Object named = arguments.take_named();
  const std::string_view text = pattern.view();
  spend_on_bytes(4 * text.size());
  String out;
  std::size_t written = 0;
  std::size_t unnumbered = 0;
  bool numbered = false;
  for (std::size_t at = 0; (at = text.find_first_of("{}", written)) != String::npos;) {
    const bool doubled = at + 1 < text.size() && text[at + 1] == text[at];
    out.append(pattern.part(written, at - written + (doubled ? 1 : 0)));
    written = at + 2;
    if (doubled) continue;
    const std::size_t end = text.find('}', at);
    if (end == at || end == String::npos) fail(ErrorKind::invalid, "a format has a lone brace");
    const std::string_view field = text.substr(at + 1, end - at - 1);
    const Value* value = named.find(String(field));
    std::size_t index = field.empty() ? unnumbered++ : String::npos;
    if (std::from_chars(field.begin(), field.end(), index).ptr == field.end()) {
      numbered = numbered || !field.empty();
      if (index < positional.size()) value = &positional[index];
    }
    if (value == nullptr || (numbered && unnumbered > 0))
      refuse_format(text.substr(at, end - at + 1));
    out.append(to_string(*value));
    written = end + 1;
  }
  out.append(pattern.part(written));
  return out;
}

}  // namespace stagepipe::jinja
