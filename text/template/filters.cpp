#include "text/template/filters.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/printable.h"
#include "text/template/code_points.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/string_operations.h"

namespace stagepipe::jinja {
namespace {

// Markup stays markup.
Value string_like(const Value& subject, String text) {
  return {std::move(text), subject.is_string() ? subject.kind : Kind::string};
}

template <Case wanted>
Value case_filter(const Value& subject, Arguments& /*arguments*/) {
  return string_like(subject, change_case(to_string(subject), wanted));
}

// Jinja's words are not those of Python's title().
Value title_filter(const Value& subject, Arguments& /*arguments*/) {
  const String text = to_string(subject);
  String result;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
    for (bool in_word = true; in_word && end < text.size();) {
      const auto [code, size] = first_code_point(text.view().substr(end));
      in_word = !is_space(code) && !std::string_view("-({[<").contains(text.view()[end]);
      end += size;
    }
    const std::size_t first = skip_code_points(text.view().substr(start), 1);
    result.append(change_case(text.part(start, first), Case::upper));
    result.append(change_case(text.part(start + first, end - start - first), Case::lower));
  }
  return result;
}

String indentation(const Value& width) {
  return width.is_string() ? width.as_string() : calculate(" ", "*", width).text;
}

Value indent_filter(const Value& subject, Arguments& arguments) {
  const String indent = indentation(arguments.take("width", 4));
  const bool first = is_true(arguments.take("first", false));
  const bool blank = is_true(arguments.take("blank", false));
  String text = subject.as_string();
  text.append("\n");
  String result = first ? indent : String();
  std::size_t at = 0;
  const List lines = split_lines(text);
  for (const Value& line : lines) {
    if (&line != lines.data()) {
      result.append("\n", text.from_user(at - 1));
      if (blank || !line.text.empty()) result.append(indent);
    }
    result.append(line.text);
    at = line.text.view().data() - text.view().data() + line.text.size() + 1;
  }
  return result;
}

Value replace_filter(const Value& subject, Arguments& arguments) {
  const String old = to_string(arguments.take("old"));
  const String replacement = to_string(arguments.take("new"));
  const Value count = arguments.take("count", nullptr);
  return replace(to_string(subject), old, replacement,
                 count.is(Kind::none) ? -1 : count.as_integer());
}

// Transformers' filter, which unlike Jinja's leaves HTML alone.
Value tojson_filter(const Value& subject, Arguments& arguments) {
  JsonStyle style = {.only_ascii = is_true(arguments.take("ensure_ascii", false))};
  if (const Value indent = arguments.take("indent", nullptr); !indent.is(Kind::none))
    style.indent = indentation(indent);
  style.comma = String(style.indent ? "," : ", ");
  style.colon = String(": ");
  if (const Value given = arguments.take("separators", nullptr); !given.is(Kind::none)) {
    const List separators = iterate(given);
    if (separators.size() != 2) fail(ErrorKind::invalid, "'tojson' takes two separators");
    style.comma = separators[0].as_string();
    style.colon = separators[1].as_string();
  }
  style.sort_keys = is_true(arguments.take("sort_keys", false));
  return to_json(subject, style);
}

// Python's float(), or nothing where that fails.
std::optional<double> to_real(const Value& value) {
  if (value.is_number() || value.is(Kind::undefined)) return value.as_real();
  if (!value.is_string()) return std::nullopt;
  std::string digits;
  std::string_view rest = strip(value.text, Side::both).view();
  if (rest.starts_with('+') && !rest.starts_with("+-")) rest.remove_prefix(1);
  for (bool after_digit = false; !rest.empty(); rest.remove_prefix(1)) {
    const bool separates =
        after_digit && rest[0] == '_' && rest.size() > 1 && is_digit(rest[1] & 0x7F);
    if (!separates) digits += rest[0];
    after_digit = is_digit(first_code_point(rest).code);
  }
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (digits.empty() || digits.ends_with(')') || end != digits.data() + digits.size())
    return std::nullopt;
  if (error != std::errc()) refuse("the number " + quote(digits));
  return number;
}

Value float_filter(const Value& subject, Arguments& arguments) {
  const Value otherwise = arguments.take("default", 0.0);
  const std::optional<double> number = to_real(subject);
  return number ? *number : otherwise;
}

Value int_filter(const Value& subject, Arguments& arguments) {
  Value otherwise = arguments.take("default", 0);
  if (subject.is_integer()) return subject.integer;
  const std::optional<double> number = to_real(subject);
  if (!number || std::isnan(*number)) return otherwise;
  if (std::abs(*number) >= 0x1p53) refuse("the filter 'int' on a number of more than 53 bits");
  return static_cast<Integer>(*number);
}

Value round_filter(const Value& subject, Arguments& arguments) {
  const Integer places = arguments.take("precision", 0).as_integer();
  if (places < 0 || places > 20) refuse("the filter 'round' with such a precision");
  if (subject.is_integer()) return subject.integer;
  const std::string digits = fmt::format("{:.{}f}", subject.as_real(), static_cast<int>(places));
  return to_real(String(digits)).value_or(subject.real);
}

Value default_filter(const Value& subject, Arguments& arguments) {
  const Value otherwise = arguments.take("default_value", "");
  const bool also_false = is_true(arguments.take("boolean", false));
  return subject.is(Kind::undefined) || (also_false && !is_true(subject)) ? otherwise : subject;
}

Value escape_filter(const Value& subject, Arguments& /*arguments*/) { return escape_html(subject); }

constexpr auto scalar_filters = std::to_array<Builtin>({
    {"abs",
     [](const Value& subject, Arguments&) {
       return calculate(std::signbit(subject.as_real()) ? -1 : 1, "*", subject);
     }},
    {"capitalize", case_filter<Case::capitalized>},
    {"d", default_filter},
    {"default", default_filter},
    {"e", escape_filter},
    {"escape", escape_filter},
    {"float", float_filter},
    {"format",
     [](const Value& subject, Arguments& arguments) {
       return calculate(string_like(subject, to_string(subject)), "%",
                        {Kind::tuple, arguments.take_positional()});
     }},
    {"indent", indent_filter},
    {"int", int_filter},
    {"lower", case_filter<Case::lower>},
    {"replace", replace_filter},
    {"round", round_filter},
    {"safe",
     [](const Value& subject, Arguments&) { return Value(to_string(subject), Kind::markup); }},
    {"string",
     [](const Value& subject, Arguments&) { return string_like(subject, to_string(subject)); }},
    {"title", title_filter},
    {"tojson", tojson_filter},
    {"trim",
     [](const Value& subject, Arguments& arguments) {
       return string_like(subject,
                          strip(to_string(subject), Side::both, arguments.take("chars", nullptr)));
     }},
    {"upper", case_filter<Case::upper>},
});

}  // namespace

const Builtin& find_filter(std::string_view name) {
  if (const Builtin* filter = find_builtin(scalar_filters, name)) return *filter;
  if (const Builtin* filter = find_builtin(item_filters(), name)) return *filter;
  refuse("the filter " + quote(name));
}

}  // namespace stagepipe::jinja
