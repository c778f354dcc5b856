#include "text/template/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/printable.h"
#include "text/template/code_points.h"

namespace stagepipe::jinja {
namespace {

// A namespace outlives all that refer to it, so it is never destroyed from within another value.
int nesting_of(const Value& value) {
  return value.object && !value.is(Kind::space) ? value.object->nesting : 0;
}

bool equal_dicts(const Object& left, const Object& right) {
  for (std::size_t i = 0; i < left.keys.size(); ++i) {
    const Value* other = right.find(left.keys[i]);
    if (other == nullptr || !equal(left.items[i], *other)) return false;
  }
  return left.keys.size() == right.keys.size();
}

}  // namespace

Value::Value(Kind as, List items, List keys)
    : object(std::allocate_shared<Object>(Counted<Object>(), std::move(items), std::move(keys))),
      kind(as) {
  spend_steps(object->items.size());
  for (const List* list : {&object->items, &object->keys}) {
    for (const Value& item : *list)
      object->nesting = std::max(object->nesting, nesting_of(item) + 1);
  }
  check_nesting(object->nesting, max_nesting);
}

Value::Value(Function call, List bound) : Value(Kind::function, std::move(bound)) {
  object->call = std::move(call);
}

Integer Value::as_integer() const {
  if (!is_integer()) wrong_type(*this, "an integer");
  return integer;
}

double Value::as_real() const {
  if (!is_number()) wrong_type(*this, "a number");
  return is(Kind::real) ? real : static_cast<double>(integer);
}

const String& Value::as_string() const {
  if (is(Kind::markup)) refuse("this use of a string from the filter 'safe'");
  if (!is(Kind::string)) wrong_type(*this, "a string");
  return text;
}

const Object& Value::as_dict() const {
  if (!is(Kind::dict)) wrong_type(*this, "a dict");
  return *object;
}

const Value* Object::find(const Value& key) const {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (equal(keys[i], key)) return &items[i];
  }
  return nullptr;
}

void Object::set(const Value& key, Value value) {
  if (const Value* old = find(key)) return void(items[old - items.data()] = std::move(value));
  check_hashable(key);
  keys.push_back(key);
  items.push_back(std::move(value));
}

std::string_view type_name(const Value& value) {
  static constexpr std::array names = {
      "an undefined value", "none",        "a boolean", "an integer",  "a float",
      "a string",           "a string",    "a list",    "a tuple",     "a range",
      "a view of a dict",   "a generator", "a dict",    "a namespace", "a loop",
      "a function"};
  return names[std::to_underlying(value.kind)];
}

void wrong_type(const Value& value, std::string_view wanted) {
  if (value.is(Kind::undefined) && !value.text.empty())
    fail(ErrorKind::invalid, "{} is undefined", quote(value.text.view()));
  fail(ErrorKind::invalid, "expected {}, but got {}", wanted, type_name(value));
}

void refuse(std::string_view what) { fail(ErrorKind::unsupported, "{} is not supported", what); }

bool is_true(const Value& value) {
  if (value.is_number()) return value.as_real() != 0;
  if (value.is_string()) return !value.text.empty();
  if (value.is_array() || value.is(Kind::view) || value.is(Kind::dict))
    return !value.object->items.empty();
  return value.object != nullptr;
}

bool equal(const Value& left, const Value& right) {
  spend_on_bytes(4);
  if (left.is_string() && right.is_string()) {
    if (left.text.size() != right.text.size()) return false;
    spend_on_bytes(left.text.size() / 8);
    return left.text.view() == right.text.view();
  }
  if (left.is_integer() && right.is_integer()) return left.integer == right.integer;
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind != right.kind) return false;
  if (left.object == right.object) return true;
  if (left.is(Kind::view) || left.is(Kind::function))
    refuse(fmt::format("comparing {}", type_name(left)));
  if (left.is(Kind::dict)) return equal_dicts(*left.object, *right.object);
  return left.is_array() && std::ranges::equal(left.object->items, right.object->items, equal);
}

void check_hashable(const Value& key) {
  spend_steps();
  if (key.is(Kind::list) || key.is(Kind::dict) || key.is(Kind::view)) wrong_type(key, "a key");
  if (key.is(Kind::tuple)) std::ranges::for_each(key.object->items, check_hashable);
}

std::size_t length(const Value& value) {
  if (value.is(Kind::undefined)) return 0;
  if (value.is_string()) return count_code_points(value.text.view());
  if (value.is(Kind::loop)) refuse("the length of 'loop'");
  if (!value.is_array() && !value.is(Kind::view) && !value.is(Kind::dict))
    wrong_type(value, "something with a length");
  return value.object->items.size();
}

std::shared_ptr<const Object> start_reading(const Value& value) {
  if (value.is_array() || value.is(Kind::view)) return value.object;
  if (value.is(Kind::generator)) {
    if (std::exchange(value.object->was_read, true)) refuse("reading a generator twice");
    return value.object;
  }
  List items;
  if (value.is(Kind::dict)) {
    items = value.object->keys;
  } else if (value.is_string()) {
    for (std::size_t at = 0; at < value.text.size(); at += items.back().text.size())
      items.emplace_back(value.text.part(at, first_code_point(value.text.view().substr(at)).size));
  } else if (value.is(Kind::loop)) {
    refuse("going through 'loop'");
  } else if (!value.is(Kind::undefined)) {
    wrong_type(value, "something with items");
  }
  return Value(Kind::list, std::move(items)).object;
}

List iterate(const Value& value) {
  const auto source = start_reading(value);
  if (source->failure) std::rethrow_exception(source->failure);
  spend_steps(source->items.size());
  return source->items;
}

List pairs_of(const Value& dict) {
  const Object& object = dict.as_dict();
  List pairs;
  for (std::size_t i = 0; i < object.keys.size(); ++i)
    pairs.emplace_back(Kind::tuple, List{object.keys[i], object.items[i]});
  return pairs;
}

}  // namespace stagepipe::jinja
