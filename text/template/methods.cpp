#include "text/template/methods.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/printable.h"
#include "text/template/code_points.h"
#include "text/template/formatting.h"
#include "text/template/string_operations.h"

namespace stagepipe::jinja {
namespace {

using Names = std::initializer_list<std::string_view>;

const Names omitted_string_methods = {
    "casefold",  "center",       "encode",    "expandtabs",  "format_map", "isalnum", "isascii",
    "isdecimal", "isidentifier", "isnumeric", "isprintable", "istitle",    "ljust",   "maketrans",
    "rindex",    "rjust",        "swapcase",  "translate",   "zfill"};
const Names omitted_number_attributes = {
    "as_integer_ratio", "bit_count", "bit_length", "conjugate", "denominator", "hex", "imag",
    "is_integer",       "numerator", "real",       "to_bytes"};
const Names omitted_range_attributes = {"start", "step", "stop"};
const Names changing_dict_methods = {"clear", "pop", "popitem", "setdefault", "update"};

template <Case wanted>
Value case_method(const Value& self, Arguments& /*arguments*/) {
  return change_case(self.text, wanted);
}

template <Case wanted>
Value has_case_method(const Value& self, Arguments& /*arguments*/) {
  return has_case(self.text.view(), wanted);
}

template <bool (*test)(std::int32_t)>
Value all_are_method(const Value& self, Arguments& /*arguments*/) {
  for (std::string_view rest = self.text.view(); !rest.empty();) {
    const auto [code, size] = first_code_point(rest);
    if (!test(code)) return false;
    rest.remove_prefix(size);
  }
  return !self.text.empty();
}

template <Side side>
Value strip_method(const Value& self, Arguments& arguments) {
  return strip(self.text, side, arguments.take("", nullptr));
}

template <Side side>
Value split_method(const Value& self, Arguments& arguments) {
  const Value separator = arguments.take("sep", nullptr);
  const Integer limit = arguments.take("maxsplit", -1).as_integer();
  return {Kind::list, split(self.text, separator, limit, side)};
}

template <Side side>
Value partition_method(const Value& self, Arguments& arguments) {
  const String separator = arguments.take().as_string();
  List parts = split(self.text, separator, 1, side);
  if (parts.size() == 1) {
    parts.insert(side == Side::left ? parts.end() : parts.begin(), 2, String());
  } else {
    parts.insert(parts.begin() + 1, self.text.part(parts[0].text.size(), separator.size()));
  }
  return {Kind::tuple, std::move(parts)};
}

template <Side side>
Value search_method(const Value& self, Arguments& arguments) {
  const std::size_t at = search(self.text.view(), arguments.take().as_string().view(), side);
  return at == String::npos ? Value(-1) : count_code_points(self.text.view().substr(0, at));
}

bool has_affix(const Value& self, const Value& affix, Side side) {
  const std::string_view wanted = affix.as_string().view();
  spend_on_bytes(4 + wanted.size());
  return side == Side::left ? self.text.view().starts_with(wanted)
                            : self.text.view().ends_with(wanted);
}

template <Side side>
Value has_affix_method(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.take();
  if (!wanted.is(Kind::tuple)) return has_affix(self, wanted, side);
  return std::ranges::any_of(wanted.object->items,
                             [&](const Value& affix) { return has_affix(self, affix, side); });
}

template <Side side>
Value remove_affix_method(const Value& self, Arguments& arguments) {
  const Value affix = arguments.take();
  if (!has_affix(self, affix, side)) return self;
  const std::size_t size = affix.text.size();
  return self.text.part(side == Side::left ? size : 0, self.text.size() - size);
}

constexpr auto string_methods = std::to_array<Builtin>({
    {"capitalize", case_method<Case::capitalized>},
    {"count",
     [](const Value& self, Arguments& arguments) -> Value {
       const String wanted = arguments.take().as_string();
       return wanted.empty() ? length(self) + 1 : split(self.text, wanted).size() - 1;
     }},
    {"endswith", has_affix_method<Side::right>},
    {"find", search_method<Side::left>},
    {"format",
     [](const Value& self, Arguments& arguments) -> Value {
       return format_braces(self.text, arguments);
     }},
    {"index",
     [](const Value& self, Arguments& arguments) {
       Value index = search_method<Side::left>(self, arguments);
       if (index.integer < 0) fail(ErrorKind::invalid, "'index' found no such substring");
       return index;
     }},
    {"isalpha", all_are_method<is_letter>},
    {"isdigit", all_are_method<is_digit>},
    {"islower", has_case_method<Case::lower>},
    {"isspace", all_are_method<is_space>},
    {"isupper", has_case_method<Case::upper>},
    {"join",
     [](const Value& self, Arguments& arguments) -> Value {
       return join(iterate(arguments.take()), self.text);
     }},
    {"lower", case_method<Case::lower>},
    {"lstrip", strip_method<Side::left>},
    {"partition", partition_method<Side::left>},
    {"removeprefix", remove_affix_method<Side::left>},
    {"removesuffix", remove_affix_method<Side::right>},
    {"replace",
     [](const Value& self, Arguments& arguments) -> Value {
       const String old = arguments.take().as_string();
       const String replacement = arguments.take().as_string();
       return replace(self.text, old, replacement, arguments.take("", -1).as_integer());
     }},
    {"rfind", search_method<Side::right>},
    {"rpartition", partition_method<Side::right>},
    {"rsplit", split_method<Side::right>},
    {"rstrip", strip_method<Side::right>},
    {"split", split_method<Side::left>},
    {"splitlines",
     [](const Value& self, Arguments& arguments) -> Value {
       return {Kind::list, split_lines(self.text, is_true(arguments.take("keepends", false)))};
     }},
    {"startswith", has_affix_method<Side::left>},
    {"strip", strip_method<Side::both>},
    {"title", case_method<Case::title>},
    {"upper", case_method<Case::upper>},
});

constexpr Builtin copy_method = {"copy", [](const Value& self, Arguments&) { return self; }};

constexpr auto dict_methods = std::to_array<Builtin>({
    copy_method,
    {"fromkeys", [](const Value&, Arguments&) -> Value { refuse("the method 'fromkeys'"); }},
    {"get",
     [](const Value& self, Arguments& arguments) {
       const Value key = arguments.take();
       const Value otherwise = arguments.take("", nullptr);
       check_hashable(key);
       const Value* value = self.object->find(key);
       return value != nullptr ? *value : otherwise;
     }},
    {"items", [](const Value& self, Arguments&) { return Value(Kind::view, pairs_of(self)); }},
    {"keys", [](const Value& self, Arguments&) { return Value(Kind::view, self.object->keys); }},
    {"values", [](const Value& self, Arguments&) { return Value(Kind::view, self.object->items); }},
});

constexpr auto array_methods = std::to_array<Builtin>({
    {"count",
     [](const Value& self, Arguments& arguments) -> Value {
       return Integer{
           std::ranges::count_if(self.object->items, std::bind_front(equal, arguments.take()))};
     }},
    {"index",
     [](const Value& self, Arguments& arguments) -> Value {
       const List& items = self.object->items;
       const auto found = std::ranges::find_if(items, std::bind_front(equal, arguments.take()));
       if (found == items.end()) fail(ErrorKind::invalid, "'index' found no such item");
       return Integer{found - items.begin()};
     }},
});

const Builtin* find_supported_method(const Value& subject, std::string_view name) {
  if (subject.is(Kind::dict)) return find_builtin(dict_methods, name);
  if (subject.is(Kind::list) && name == copy_method.name) return &copy_method;
  if (subject.is_array()) return find_builtin(array_methods, name);
  return subject.is_string() ? find_builtin(string_methods, name) : nullptr;
}

}  // namespace

std::optional<Value> find_method(const Value& subject, const String& name) {
  if (const Builtin* method = find_supported_method(subject, name.view())) {
    const auto call = [subject, method](Arguments& arguments) {
      return (*method)(subject.is_string() ? subject.as_string() : subject, arguments.take_rest());
    };
    return Value(call, {subject});
  }
  const auto among = [&](Names names) { return std::ranges::contains(names, name.view()); };
  if (subject.is(Kind::dict) && among(changing_dict_methods)) return Value(name, Kind::undefined);
  if ((subject.is_string() && among(omitted_string_methods)) ||
      (subject.is_number() && among(omitted_number_attributes)) ||
      (subject.is(Kind::range) && among(omitted_range_attributes)))
    refuse(fmt::format("{} of {}", quote(name.view()), type_name(subject)));
  return std::nullopt;
}

void check_method(std::string_view name) {
  if (std::ranges::contains(omitted_string_methods, name) || name == "fromkeys" ||
      name == "changed")
    refuse("the method " + quote(name));
}

}  // namespace stagepipe::jinja
