#include "text/template/printing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/template/code_points.h"
#include "text/template/operators.h"

namespace stagepipe::jinja {
namespace {

// `escape` gives the sequence for a code point, or nothing if it stays as it is.
void append_escaped(String& out, const String& text, const auto& escape) {
  std::size_t written = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = first_code_point(text.view().substr(at));
    if (const std::string sequence = code < 0 ? "" : escape(code); !sequence.empty()) {
      spend_steps();
      out.append(text.part(written, at - written));
      out.append(sequence, text.from_user(at));
      written = at + size;
    }
    at += size;
  }
  out.append(text.part(written));
}

// The escapes that Python and JSON share.
std::string short_escape(std::int32_t code, char delimiter) {
  if (code == '\\' || code == delimiter) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

void append_python_string(String& out, const String& text) {
  const char delimiter = text.view().contains('\'') && !text.view().contains('"') ? '"' : '\'';
  out.append(std::string{delimiter});
  append_escaped(out, text, [&](std::int32_t code) {
    std::string sequence = short_escape(code, delimiter);
    if (!sequence.empty() || is_printable(code)) return sequence;
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(std::string{delimiter});
}

void append_json_string(String& out, const String& text, bool only_ascii) {
  out.append("\"");
  append_escaped(out, text, [&](std::int32_t code) -> std::string {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    std::string sequence = short_escape(code, '"');
    if (!sequence.empty() || (code >= ' ' && (code <= '~' || !only_ascii))) return sequence;
    if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  });
  out.append("\"");
}

std::string python_float(double number) {
  if (std::isnan(number)) return "nan";
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

void append_repr(String& out, const Value& value);

void append_repr_items(String& out, const Value& value, std::string_view brackets) {
  const Object& object = *value.object;
  out.append(brackets.substr(0, 1));
  for (std::size_t i = 0; i < object.items.size(); ++i) {
    if (i > 0) out.append(", ");
    if (value.is(Kind::dict)) {
      append_repr(out, object.keys[i]);
      out.append(": ");
    }
    append_repr(out, object.items[i]);
  }
  if (value.is(Kind::tuple) && object.items.size() == 1) out.append(",");
  out.append(brackets.substr(1));
}

void append_repr(String& out, const Value& value) {
  spend_steps();
  switch (value.kind) {
    case Kind::undefined:
      return out.append("Undefined");
    case Kind::none:
      return out.append("None");
    case Kind::boolean:
      return out.append(is_true(value) ? "True" : "False");
    case Kind::integer:
      return out.append(fmt::format("{}", value.integer));
    case Kind::real:
      return out.append(python_float(value.real));
    case Kind::string:
      return append_python_string(out, value.text);
    case Kind::markup:
      out.append("Markup(");
      append_python_string(out, value.text);
      return out.append(")");
    case Kind::list:
      return append_repr_items(out, value, "[]");
    case Kind::tuple:
      return append_repr_items(out, value, "()");
    case Kind::dict:
      return append_repr_items(out, value, "{}");
    default:
      refuse(fmt::format("printing {}", type_name(value)));
  }
}

String json_scalar(const Value& value) {
  if (value.is(Kind::none)) return String("null");
  if (value.is(Kind::boolean)) return String(is_true(value) ? "true" : "false");
  if (!value.is_number()) wrong_type(value, "something that JSON can hold");
  if (std::isnan(value.real)) return String("NaN");
  if (std::isinf(value.real)) return String(value.real > 0 ? "Infinity" : "-Infinity");
  return to_string(value);
}

void append_json(String& out, const Value& value, const JsonStyle& style, int level) {
  spend_steps();
  if (value.is_string()) return append_json_string(out, value.text, style.only_ascii);
  const bool dict = value.is(Kind::dict);
  if (!dict && !value.is(Kind::list) && !value.is(Kind::tuple))
    return out.append(json_scalar(value));
  const auto break_line = [&](int indents) {
    if (!style.indent) return;
    out.append("\n");
    spend_on_bytes(indents);
    for (int i = 0; i < indents; ++i) out.append(*style.indent);
  };
  List items = dict ? pairs_of(value) : iterate(value);
  if (dict && style.sort_keys) std::ranges::stable_sort(items, less);
  out.append(dict ? "{" : "[");
  for (const Value& item : items) {
    if (&item != items.data()) out.append(style.comma);
    break_line(level + 1);
    if (dict) {
      const Value& key = item.object->items[0];
      append_json_string(out, key.is_string() ? key.text : json_scalar(key), style.only_ascii);
      out.append(style.colon);
    }
    append_json(out, dict ? item.object->items[1] : item, style, level + 1);
  }
  if (!items.empty()) break_line(level);
  out.append(dict ? "}" : "]");
}

}  // namespace

String to_string(const Value& value) {
  if (value.is_string()) return value.text;
  String out;
  if (!value.is(Kind::undefined)) append_repr(out, value);
  return out;
}

String to_json(const Value& value, const JsonStyle& style) {
  String out;
  append_json(out, value, style, 0);
  return out;
}

Value escape_html(const Value& value) {
  if (value.is(Kind::markup)) return value;
  String out;
  append_escaped(out, to_string(value), [](std::int32_t code) -> std::string {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    return code == '"' || code == '\'' ? fmt::format("&#{};", code) : "";
  });
  return {out, Kind::markup};
}

}  // namespace stagepipe::jinja
