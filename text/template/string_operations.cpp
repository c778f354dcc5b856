#include "text/template/string_operations.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/template/code_points.h"

namespace stagepipe::jinja {
namespace {

// The size in bytes of the longest run on that side whose code points all pass `test`.
std::size_t run_size(std::string_view text, Side side, const auto& test) {
  const std::size_t whole = text.size();
  while (!text.empty()) {
    const auto [code, size] = side == Side::left ? first_code_point(text) : last_code_point(text);
    if (!test(code)) break;
    text = text.substr(side == Side::left ? size : 0, text.size() - size);
  }
  return whole - text.size();
}

String without(const String& text, Side side, std::size_t size) {
  return text.part(side == Side::left ? size : 0, text.size() - size);
}

// The size of what lies between that side and the nearest separator, or `npos` if there is none.
std::size_t field_size(std::string_view text, const Value& separator, Side from) {
  if (separator.is(Kind::none)) {
    const std::size_t size = run_size(text, from, std::not_fn(is_space));
    return size == text.size() ? String::npos : size;
  }
  const std::size_t at = search(text, separator.text.view(), from);
  return at == String::npos || from == Side::left ? at : text.size() - at - separator.text.size();
}

}  // namespace

std::size_t search(std::string_view text, std::string_view wanted, Side from) {
  if (wanted.size() > text.size()) return String::npos;
  if (wanted.empty()) return from == Side::left ? 0 : text.size();
  if (from == Side::left) {
    // Unlike `find`, this takes linear time on any text.
    const auto* found =
        static_cast<const char*>(memmem(text.data(), text.size(), wanted.data(), wanted.size()));
    const std::size_t at = found != nullptr ? found - text.data() : String::npos;
    spend_on_bytes(std::min(at, text.size()) / 2 + wanted.size());
    return at;
  }
  for (std::size_t at = text.size() - wanted.size() + 1; at-- > 0;) {
    spend_on_bytes(2 + wanted.size() / 8);
    if (text.substr(at).starts_with(wanted)) return at;
  }
  return String::npos;
}

String strip(String text, Side side, const Value& characters) {
  const bool spaces = characters.is(Kind::none);
  const std::string_view listed = spaces ? "" : characters.as_string().view();
  const auto goes = [&](std::int32_t code) {
    return spaces ? is_space(code) : code >= 0 && search(listed, encode(code)) != String::npos;
  };
  for (const Side end : {Side::left, Side::right}) {
    if (side == end || side == Side::both)
      text = without(text, end, run_size(text.view(), end, goes));
  }
  return text;
}

List split(String text, const Value& separator, Integer limit, Side from) {
  const bool spaces = separator.is(Kind::none);
  if (!spaces && separator.as_string().empty()) fail(ErrorKind::invalid, "a separator is empty");
  List fields;
  for (;; --limit) {
    if (spaces) text = strip(text, from);
    const std::size_t size = limit == 0 ? String::npos : field_size(text.view(), separator, from);
    if (size == String::npos) break;
    spend_steps();
    fields.emplace_back(text.part(from == Side::left ? 0 : text.size() - size, size));
    text = without(text, from, size + separator.text.size());
  }
  if (!spaces || !text.empty()) fields.emplace_back(text);
  if (from == Side::right) std::ranges::reverse(fields);
  return fields;
}

List split_lines(const String& text, bool keep_ends) {
  const auto in_line = [](std::int32_t code) {
    return !std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029")
                .contains(static_cast<char32_t>(code));
  };
  List lines;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t size = run_size(text.view().substr(at), Side::left, in_line);
    const std::string_view rest = text.view().substr(at + size);
    const std::size_t end = rest.starts_with("\r\n") ? 2 : skip_code_points(rest, 1);
    lines.emplace_back(text.part(at, keep_ends ? size + end : size));
    at += size + end;
  }
  return lines;
}

String join(const List& strings, const String& separator) {
  spend_steps(strings.size());
  String result;
  for (const Value& string : strings) {
    if (!string.is_string()) wrong_type(string, "a string");
    if (&string != strings.data()) result.append(separator);
    result.append(string.text);
  }
  return result;
}

String replace(const String& text, const String& old, const String& replacement, Integer limit) {
  if (!old.empty()) return join(split(text, old, limit), replacement);
  String result;
  for (std::size_t at = 0;; --limit) {
    result.append(limit == 0 ? text.part(at) : replacement);
    if (limit == 0 || at == text.size()) return result;
    const std::size_t size = skip_code_points(text.view().substr(at), 1);
    result.append(text.part(at, size));
    at += size;
  }
}

}  // namespace stagepipe::jinja
