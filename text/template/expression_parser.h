#pragma once

#include "text/template/token_reader.h"

namespace stagepipe::jinja {

class ExpressionParser : public TokenReader {
 public:
  using TokenReader::TokenReader;

  Node expression();
  // An expression that leaves a following `if` alone.
  Node disjunction() { return operation(0); }
  // Literals, variables and what is in brackets.
  Node primary();
  // One `item`, or a tuple of several with commas between them.
  Node one_or_tuple(Node (ExpressionParser::*item)() = &ExpressionParser::expression);
  // From a filter's name on.
  Node filter(Node subject);

 private:
  Node operation(std::size_t level);
  Node negation();
  Node comparison();
  Node signed_operand();
  Node suffixes(Node subject);
  Node subscript(Node subject);
  Node filters_and_tests(Node subject);
  Node test(Node subject);
  Node call(Node function);
  void add_arguments(Node& call);
  // Whether another item comes before `closing`. Takes the comma, or `closing`.
  bool more_items(std::string_view closing, bool first);
  Node with_sign(Node::Type type, std::string_view sign, Node operand);
};

}  // namespace stagepipe::jinja
