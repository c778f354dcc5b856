#include "text/template/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "base/error.h"
#include "text/template/formatting.h"
#include "text/template/printing.h"
#include "text/template/string_operations.h"

namespace stagepipe::jinja {
namespace {

[[noreturn]] void wrong_operands(const Value& left, std::string_view sign, const Value& right) {
  for (const Value* operand : {&left, &right}) {
    if (operand->is(Kind::undefined)) wrong_type(*operand, "an operand");
  }
  fail(ErrorKind::invalid, "'{}' does not apply to {} and {}", sign, type_name(left),
       type_name(right));
}

Integer calculate_integers(Integer left, std::string_view sign, Integer right) {
  Integer result = 1;
  bool overflow = false;
  if (sign == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (sign == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (sign == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (sign == "**") {
    for (; right > 0 && !overflow; --right) {
      spend_steps();
      overflow = __builtin_mul_overflow(result, left, &result);
    }
  } else {
    const Integer borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = sign == "%" ? left % right + borrow * right : left / right - borrow;
  }
  // The bound leaves room to divide, and to step through ranges and slices.
  constexpr Integer bound = Integer{1} << 125;
  if (overflow || result > bound || result < -bound) refuse("an integer of more than 125 bits");
  return result;
}

double calculate_reals(double left, std::string_view sign, double right) {
  if (sign == "+") return left + right;
  if (sign == "-") return left - right;
  if (sign == "*") return left * right;
  if (sign == "/") return left / right;
  if (sign == "**") {
    const double power = std::pow(left, right);
    if (!std::isfinite(power)) refuse("a power that is no finite real number");
    return power;
  }
  double rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  if (sign == "%") return std::copysign(rest, right);
  return std::copysign(std::round((left - rest) / right), left / right);
}

Value calculate_numbers(const Value& left, std::string_view sign, const Value& right) {
  if ((sign[0] == '/' || sign == "%") && !is_true(right))
    fail(ErrorKind::invalid, "division by zero");
  if (left.is(Kind::real) || right.is(Kind::real) || sign == "/" ||
      (sign == "**" && right.integer < 0))
    return calculate_reals(left.as_real(), sign, right.as_real());
  return calculate_integers(left.integer, sign, right.integer);
}

bool can_be_extended(const Value& value) {
  return value.is_string() || value.is(Kind::list) || value.is(Kind::tuple);
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is_string()) {
    String text = left.text;
    text.append(right.text);
    return {text, left.kind};
  }
  List items = left.object->items;
  items.insert(items.end(), right.object->items.begin(), right.object->items.end());
  return {left.kind, std::move(items)};
}

Value repeat(const Value& value, Integer times) {
  if (times <= 0) return value.is_string() ? Value(String(), value.kind) : Value(value.kind, {});
  const Value half = repeat(value, times / 2);
  const Value even = concatenate(half, half);
  return times % 2 == 0 ? even : concatenate(even, value);
}

std::partial_ordering order(const Value& left, std::string_view sign, const Value& right) {
  spend_steps();
  if (left.is_integer() && right.is_integer()) return left.integer <=> right.integer;
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is_string() && right.is_string()) {
    spend_on_bytes(std::min(left.text.size(), right.text.size()) / 8);
    return left.text.view() <=> right.text.view();
  }
  if (left.is(Kind::view)) refuse("comparing a view of a dict");
  if (left.kind != right.kind || !can_be_extended(left)) wrong_operands(left, sign, right);
  const List& ours = left.object->items;
  const List& theirs = right.object->items;
  const auto [our, their] = std::ranges::mismatch(ours, theirs, equal);
  if (our == ours.end() || their == theirs.end()) return ours.size() <=> theirs.size();
  return order(*our, sign, *their);
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is_string()) {
    if (!part.is_string()) wrong_operands(part, "in", whole);
    return search(whole.text.view(), part.text.view()) != String::npos;
  }
  if (whole.is(Kind::dict)) {
    check_hashable(part);
    return whole.object->find(part) != nullptr;
  }
  if (whole.is(Kind::view) && part.object && !part.is(Kind::tuple))
    refuse(fmt::format("looking for {} in a view of a dict", type_name(part)));
  const auto source = start_reading(whole);
  if (std::ranges::any_of(source->items, [&](const Value& item) { return equal(item, part); }))
    return true;
  if (source->failure) std::rethrow_exception(source->failure);
  return false;
}

}  // namespace

Value calculate(const Value& left, std::string_view sign, const Value& right) {
  if (sign == "~") return concatenate(to_string(left), to_string(right));
  if (left.is_number() && right.is_number()) return calculate_numbers(left, sign, right);
  if (sign == "+" && left.kind == right.kind && can_be_extended(left))
    return concatenate(left, right);
  if (sign == "+" && left.is_string() && right.is_string())
    return concatenate(escape_html(left), escape_html(right));
  if (sign == "*" && can_be_extended(left) && right.is_integer())
    return repeat(left, right.integer);
  if (sign == "*" && left.is_integer() && can_be_extended(right))
    return repeat(right, left.integer);
  if (sign == "%" && left.is_string()) return format_percent(left.as_string(), right);
  if (sign == "-" && (left.is(Kind::view) || right.is(Kind::view)))
    refuse("'-' on a view of a dict");
  wrong_operands(left, sign, right);
}

bool compare(const Value& left, std::string_view sign, const Value& right) {
  if (sign == "==" || sign == "!=") return equal(left, right) == (sign == "==");
  if (sign.ends_with("in")) return contains(right, left) == (sign == "in");
  const std::partial_ordering ordering = order(left, sign, right);
  if (std::is_eq(ordering)) return sign.ends_with('=');
  return sign[0] == '<' ? std::is_lt(ordering) : std::is_gt(ordering);
}

bool less(const Value& left, const Value& right) { return compare(left, "<", right); }

}  // namespace stagepipe::jinja
