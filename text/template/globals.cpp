#include "text/template/globals.h"

#include <array>
#include <ctime>

#include "base/printable.h"
#include "text/template/arguments.h"
#include "text/template/printing.h"

namespace stagepipe::jinja {
namespace {

Value range_function(Arguments& arguments) {
  Integer start = 0;
  Integer stop = arguments.take().as_integer();
  if (const auto second = arguments.take_if_given())
    start = std::exchange(stop, second->as_integer());
  const Integer step = arguments.take("", 1).as_integer();
  if (step == 0) fail(ErrorKind::invalid, "a range has a step of 0");
  List items;
  for (Integer i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == max_range_items)
      fail(ErrorKind::does_not_fit, "a range has more than {} items", max_range_items);
    items.emplace_back(i);
  }
  return {Kind::range, std::move(items)};
}

Value dict_function(Arguments& arguments) {
  Object dict;
  const Value source = arguments.take("", {Kind::list, {}});
  if (source.is(Kind::undefined)) wrong_type(source, "a dict");
  for (const Value& entry : source.is(Kind::dict) ? pairs_of(source) : iterate(source)) {
    const List pair = iterate(entry);
    if (pair.size() != 2) wrong_type(entry, "a key and a value");
    dict.set(pair[0], pair[1]);
  }
  const Object named = arguments.take_named();
  for (std::size_t i = 0; i < named.keys.size(); ++i) dict.set(named.keys[i], named.items[i]);
  return {Kind::dict, std::move(dict.items), std::move(dict.keys)};
}

Value raise_function(Arguments& arguments) {
  throw Raised(ErrorKind::invalid, printable(to_string(arguments.take("message")).view()));
}

Value strftime_function(Arguments& arguments) {
  const String format = arguments.take("format").as_string();
  const std::time_t seconds = std::time(nullptr);
  std::tm now{};
  localtime_r(&seconds, &now);
  String result;
  for (std::size_t at = 0; at < format.size();) {
    const std::string_view rest = format.view().substr(at);
    if (rest[0] != '%') {
      result.append(format.part(at++, 1));
      continue;
    }
    const std::string field(rest.substr(0, rest.starts_with("%-") ? 3 : 2));
    if (field.size() < 2 ||
        !std::string_view("aAbBcCdDeFGhHIjmMpRSTuUVwWxXyY%").contains(field.back()))
      refuse("the time format " + quote(field));
    spend_steps(8);
    std::array<char, 128> text{};
    result.append({text.data(), std::strftime(text.data(), text.size(), field.c_str(), &now)},
                  format.from_user(at));
    at += field.size();
  }
  return result;
}

}  // namespace

Globals::~Globals() {
  for (const Value& space : namespaces_) *space.object = {};
}

Value Globals::find(std::string_view name) {
  if (name == "range") return Value(Function(range_function));
  if (name == "dict") return Value(Function(dict_function));
  if (name == "raise_exception") return Value(Function(raise_function));
  if (name == "strftime_now") return Value(Function(strftime_function));
  if (name != "namespace") return {String(name), Kind::undefined};
  return Value(Function([this](Arguments& arguments) {
    const Value dict = dict_function(arguments);
    const Value& space = namespaces_.emplace_back(Kind::space, List());
    for (std::size_t i = 0; i < dict.object->keys.size(); ++i)
      set_in_namespace(space, dict.object->keys[i], dict.object->items[i]);
    return space;
  }));
}

void set_in_namespace(const Value& space, const Value& name, Value value) {
  if (!space.is(Kind::space)) wrong_type(space, "a namespace");
  if (name.as_string().view().starts_with('_'))
    fail(ErrorKind::invalid, "a namespace cannot hold {}", quote(name.text.view()));
  space.object->set(name, std::move(value));
}

}  // namespace stagepipe::jinja
