#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "text/template/budget.h"
#include "text/template/marked_string.h"

namespace stagepipe::jinja {

// Holds any integer of a request, signed or not.
__extension__ using Integer = __int128;

// Python's types, as far as a template can tell them apart.
enum class Kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  markup,  // From `safe`: a string that escapes HTML in what is added to it.
  list,
  tuple,
  range,
  view,       // From keys(), values() and items().
  generator,  // From filters such as `map`: always true, with no length, and read once.
  dict,
  space,  // From namespace(). The only kind that changes.
  loop,
  function,
};

struct Value;
struct Object;
class Arguments;
using List = std::vector<Value, Counted<Value>>;
using Function = std::function<Value(Arguments&)>;

struct Value {
  Value() = default;
  Value(std::nullptr_t) : kind(Kind::none) {}
  Value(bool truth) : integer(truth ? 1 : 0), kind(Kind::boolean) {}
  Value(int number) : Value(Integer{number}) {}
  Value(std::size_t number) : Value(Integer{number}) {}
  Value(Integer number) : integer(number), kind(Kind::integer) {}
  Value(double number) : real(number), kind(Kind::real) {}
  Value(String string, Kind as = Kind::string) : text(std::move(string)), kind(as) {}
  Value(const char* string) : Value(String(string)) {}
  Value(Kind as, List items, List keys = {});
  // `bound` are the values that `call` keeps alive, whose nesting counts.
  explicit Value(Function call, List bound = {});

  [[nodiscard]] bool is(Kind other) const { return kind == other; }
  [[nodiscard]] bool is_integer() const { return is(Kind::boolean) || is(Kind::integer); }
  [[nodiscard]] bool is_number() const { return is_integer() || is(Kind::real); }
  [[nodiscard]] bool is_string() const { return is(Kind::string) || is(Kind::markup); }
  [[nodiscard]] bool is_array() const { return kind >= Kind::list && kind <= Kind::range; }

  // These throw if it is of another kind.
  [[nodiscard]] Integer as_integer() const;
  [[nodiscard]] double as_real() const;
  [[nodiscard]] const String& as_string() const;
  [[nodiscard]] const Object& as_dict() const;

  Integer integer = 0;
  double real = 0;
  String text;  // If undefined, the name that was looked for.
  std::shared_ptr<Object> object;
  Kind kind = Kind::undefined;
};

struct Object {
  // For dicts and namespaces.
  [[nodiscard]] const Value* find(const Value& key) const;
  void set(const Value& key, Value value);

  List items;
  List keys;                   // One for each item of a dict or a namespace.
  Function call;               // A loop's takes the name of an attribute.
  std::exception_ptr failure;  // What a generator throws after its items.
  bool was_read = false;
  int nesting = 1;
};

[[nodiscard]] std::string_view type_name(const Value& value);
// Python's TypeError, or Jinja's error for the use of what is undefined.
[[noreturn]] void wrong_type(const Value& value, std::string_view wanted);
// For what Jinja does, and we do not.
[[noreturn]] void refuse(std::string_view what);

[[nodiscard]] bool is_true(const Value& value);
[[nodiscard]] bool equal(const Value& left, const Value& right);
void check_hashable(const Value& key);
[[nodiscard]] std::size_t length(const Value& value);

// What a `for` goes through.
[[nodiscard]] List iterate(const Value& value);
// The same, but a generator's failure is left to the caller.
[[nodiscard]] std::shared_ptr<const Object> start_reading(const Value& value);
// A dict's (key, value) tuples.
[[nodiscard]] List pairs_of(const Value& dict);

}  // namespace stagepipe::jinja
