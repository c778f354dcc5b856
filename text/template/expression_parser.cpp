#include "text/template/expression_parser.h"

#include <array>

#include "text/template/filters.h"
#include "text/template/methods.h"
#include "text/template/predicates.h"

namespace stagepipe::jinja {
namespace {

// From the loosest to the tightest. `not` and comparisons come before `first_arithmetic_level`.
constexpr std::array<std::array<std::string_view, 4>, 6> signs_by_level = {
    {{"or"}, {"and"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr std::size_t first_arithmetic_level = 2;

bool is_one_of(const Token& token, std::initializer_list<std::string_view> spellings) {
  return token.type != Token::Type::text && std::ranges::contains(spellings, token.spelling);
}

// Some filters take the name of a filter or a test, which can be checked now if it is a literal.
void check_named_builtin(const Node& filter) {
  const std::string_view name = filter.builtin->name;
  const std::size_t place = name.ends_with("attr") ? 2 : 1;
  if (place >= filter.children.size()) return;
  const Node& argument = filter.children[place];
  if (argument.type != Node::Type::literal || !argument.value.is_string()) return;
  if (name == "map") std::ignore = find_filter(argument.value.text.view());
  if (name.starts_with("select") || name.starts_with("reject"))
    std::ignore = find_test(argument.value.text.view());
}

}  // namespace

Node ExpressionParser::expression() {
  const Deeper deeper = go_deeper();
  Node node = disjunction();
  while (accept("if")) {
    node = make(Node::Type::conditional, std::move(node), disjunction());
    adopt(node, accept("else") ? expression() : literal({}));
  }
  return node;
}

Node ExpressionParser::one_or_tuple(Node (ExpressionParser::*item)()) {
  Node node = (this->*item)();
  if (sees(",")) node = make(Node::Type::tuple, std::move(node));
  while (accept(",") && !is_one_of(peek(), {")", "}}", "%}"})) adopt(node, (this->*item)());
  return node;
}

Node ExpressionParser::with_sign(Node::Type type, std::string_view sign, Node operand) {
  Node node = make(type, std::move(operand));
  node.name = sign;
  return node;
}

Node ExpressionParser::operation(std::size_t level) {
  const auto operand = [&] {
    if (level + 1 == first_arithmetic_level) return negation();
    return level + 1 < signs_by_level.size() ? operation(level + 1)
                                             : filters_and_tests(signed_operand());
  };
  Node node = operand();
  while (!peek().spelling.empty() &&
         std::ranges::contains(signs_by_level[level], peek().spelling)) {
    node = with_sign(Node::Type::binary, take().spelling, std::move(node));
    adopt(node, operand());
  }
  return node;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Deeper deeper = go_deeper();
  return with_sign(Node::Type::unary, "not", negation());
}

Node ExpressionParser::comparison() {
  Node node = make(Node::Type::comparison, operation(first_arithmetic_level));
  while (is_one_of(peek(), {"==", "!=", "<", "<=", ">", ">=", "in"}) ||
         (sees("not") && sees("in", 1))) {
    std::string_view sign = take().spelling;
    if (sign == "not" && accept("in")) sign = "not in";
    adopt(node, with_sign(Node::Type::unary, sign, operation(first_arithmetic_level)));
  }
  return std::move(node.children.size() == 1 ? node.children[0] : node);
}

Node ExpressionParser::signed_operand() {
  if (!sees("-") && !sees("+")) return suffixes(primary());
  const Deeper deeper = go_deeper();
  const std::string_view sign = take().spelling;
  return with_sign(Node::Type::unary, sign, signed_operand());
}

bool ExpressionParser::more_items(std::string_view closing, bool first) {
  if (!first && !sees(closing)) expect(",");
  return !accept(closing);
}

Node ExpressionParser::primary() {
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(nullptr);
  if (peek().type == Token::Type::number) return literal(take().value);
  if (peek().type == Token::Type::string) {
    std::string text;
    while (peek().type == Token::Type::string) text += take().value.text.view();
    return literal(String(text));
  }
  if (peek().type == Token::Type::name) {
    const Token& name = take();
    return {.type = Node::Type::variable, .line = name.line, .name = name.spelling};
  }
  if (accept("(")) {
    Node node = sees(")") ? make(Node::Type::tuple) : one_or_tuple();
    expect(")");
    return node;
  }
  const bool is_dict = accept("{");
  if (!is_dict && !accept("[")) unexpected("a value");
  Node node = make(is_dict ? Node::Type::dict : Node::Type::list);
  while (more_items(is_dict ? "}" : "]", node.children.empty())) {
    adopt(node, expression());
    if (!is_dict) continue;
    expect(":");
    adopt(node, expression());
  }
  return node;
}

Node ExpressionParser::suffixes(Node subject) {
  while (is_one_of(peek(), {".", "[", "("})) {
    if (sees("(")) {
      subject = call(std::move(subject));
    } else if (take().spelling == "[") {
      subject = subscript(std::move(subject));
    } else if (peek().value.is(Kind::integer)) {
      subject = make(Node::Type::item, std::move(subject), primary());
    } else {
      subject = make(Node::Type::attribute, std::move(subject));
      subject.value = String(expect_name());
    }
  }
  return subject;
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(nullptr) : expression(); };
  if (sees("]")) refuse("an empty index");
  Node node = make(Node::Type::item, std::move(subject), bound());
  if (accept(":")) {
    node.type = Node::Type::slice;
    adopt(node, bound());
    adopt(node, accept(":") ? bound() : literal(nullptr));
  }
  if (sees(",")) refuse("an index with a comma");
  expect("]");
  return node;
}

Node ExpressionParser::filters_and_tests(Node subject) {
  while (is_one_of(peek(), {"|", "is", "("})) {
    if (sees("(")) {
      subject = call(std::move(subject));
    } else {
      subject = take().spelling == "|" ? filter(std::move(subject)) : test(std::move(subject));
    }
  }
  return subject;
}

Node ExpressionParser::filter(Node subject) {
  Node node = make(Node::Type::builtin, std::move(subject));
  node.builtin = &find_filter(expect_name());
  if (sees("(")) add_arguments(node);
  check_named_builtin(node);
  return node;
}

Node ExpressionParser::test(Node subject) {
  const bool negated = accept("not");
  Node node = make(Node::Type::builtin, std::move(subject));
  node.builtin = &find_test(expect_name());
  if (sees("is")) unexpected("no second test");
  if (sees("(")) {
    add_arguments(node);
  } else if (peek().type == Token::Type::sign ? is_one_of(peek(), {"[", "{"})
                                              : !is_one_of(peek(), {"else", "or", "and"})) {
    adopt(node, suffixes(primary()));
  }
  return negated ? with_sign(Node::Type::unary, "not", std::move(node)) : std::move(node);
}

Node ExpressionParser::call(Node function) {
  if (function.type == Node::Type::attribute) check_method(function.value.text.view());
  Node node = make(Node::Type::call, std::move(function));
  add_arguments(node);
  return node;
}

void ExpressionParser::add_arguments(Node& call) {
  expect("(");
  while (more_items(")", call.children.size() == 1)) {
    if (sees("*") || sees("**")) refuse("an argument with " + quote(take().spelling));
    if (peek().type == Token::Type::name && sees("=", 1)) {
      const String name(take().spelling);
      take();
      adopt(call, make(Node::Type::keyword, expression()));
      call.children.back().value = name;
    } else {
      if (call.children.back().type == Node::Type::keyword) unexpected("a named argument");
      adopt(call, expression());
    }
  }
}

}  // namespace stagepipe::jinja
