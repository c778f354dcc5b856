#include "text/template/predicates.h"

#include <array>

#include "base/printable.h"
#include "text/template/code_points.h"
#include "text/template/operators.h"
#include "text/template/printing.h"

namespace stagepipe::jinja {
namespace {

template <Kind... kinds>
Value kind_test(const Value& subject, Arguments& /*arguments*/) {
  return (subject.is(kinds) || ...);
}

template <char... sign>
Value comparison_test(const Value& subject, Arguments& arguments) {
  static constexpr std::array letters = {sign...};
  return compare(subject, {letters.data(), letters.size()}, arguments.take());
}

template <bool truth>
Value truth_test(const Value& subject, Arguments& /*arguments*/) {
  return subject.is(Kind::boolean) && is_true(subject) == truth;
}

template <int remainder>
Value parity_test(const Value& subject, Arguments& /*arguments*/) {
  return equal(calculate(subject, "%", 2), remainder);
}

template <Case wanted>
Value case_test(const Value& subject, Arguments& /*arguments*/) {
  return has_case(to_string(subject).view(), wanted);
}

Value identity_test(const Value& subject, Arguments& arguments) {
  const Value other = arguments.take("other");
  if (subject.kind != other.kind) return false;
  if (!other.is(Kind::none) && !other.is(Kind::boolean))
    refuse("the test 'sameas' with other than none, true or false");
  return equal(subject, other);
}

constexpr auto all_tests = std::to_array<Builtin>({
    {"!=", comparison_test<'!', '='>},
    {"<", comparison_test<'<'>},
    {"<=", comparison_test<'<', '='>},
    {"==", comparison_test<'=', '='>},
    {">", comparison_test<'>'>},
    {">=", comparison_test<'>', '='>},
    {"boolean", kind_test<Kind::boolean>},
    {"callable", kind_test<Kind::undefined, Kind::loop, Kind::function>},
    {"defined",
     [](const Value& subject, Arguments&) -> Value { return !subject.is(Kind::undefined); }},
    {"divisibleby",
     [](const Value& subject, Arguments& arguments) -> Value {
       return equal(calculate(subject, "%", arguments.take("num")), 0);
     }},
    {"eq", comparison_test<'=', '='>},
    {"equalto", comparison_test<'=', '='>},
    {"even", parity_test<0>},
    {"false", truth_test<false>},
    {"float", kind_test<Kind::real>},
    {"ge", comparison_test<'>', '='>},
    {"greaterthan", comparison_test<'>'>},
    {"gt", comparison_test<'>'>},
    {"in", comparison_test<'i', 'n'>},
    {"integer", kind_test<Kind::integer>},
    {"iterable", kind_test<Kind::undefined, Kind::string, Kind::markup, Kind::list, Kind::tuple,
                           Kind::range, Kind::view, Kind::generator, Kind::dict, Kind::loop>},
    {"le", comparison_test<'<', '='>},
    {"lessthan", comparison_test<'<'>},
    {"lower", case_test<Case::lower>},
    {"lt", comparison_test<'<'>},
    {"mapping", kind_test<Kind::dict>},
    {"ne", comparison_test<'!', '='>},
    {"none", kind_test<Kind::none>},
    {"number", kind_test<Kind::boolean, Kind::integer, Kind::real>},
    {"odd", parity_test<1>},
    {"sameas", identity_test},
    {"sequence", kind_test<Kind::undefined, Kind::string, Kind::markup, Kind::list, Kind::tuple,
                           Kind::range, Kind::dict>},
    {"string", kind_test<Kind::string, Kind::markup>},
    {"true", truth_test<true>},
    {"undefined", kind_test<Kind::undefined>},
    {"upper", case_test<Case::upper>},
});

}  // namespace

const Builtin& find_test(std::string_view name) {
  if (const Builtin* test = find_builtin(all_tests, name)) return *test;
  refuse("the test " + quote(name));
}

}  // namespace stagepipe::jinja
