#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/printable.h"
#include "text/template/lexer.h"
#include "text/template/syntax.h"

namespace stagepipe::jinja {

// What the parsers of expressions and statements share: the place in the tokens, and the limits.
class TokenReader {
 public:
  // Keeps `line` at the place that an Error is about.
  TokenReader(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  [[nodiscard]] const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }

  // Whether that sign or name comes.
  [[nodiscard]] bool sees(std::string_view spelling, std::size_t ahead = 0) const {
    return peek(ahead).type != Token::Type::text && peek(ahead).spelling == spelling;
  }

  const Token& take() {
    const Token& token = peek();
    line_ = token.line;
    ++next_;
    return token;
  }

  bool accept(std::string_view spelling) {
    if (!sees(spelling)) return false;
    take();
    return true;
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) unexpected(quote(spelling));
  }

  std::string_view expect_name() {
    if (peek().type != Token::Type::name) unexpected("a name");
    return take().spelling;
  }

  [[noreturn]] void unexpected(std::string_view wanted) {
    const Token& token = take();
    fail(ErrorKind::invalid, "expected {}, but got {}", wanted,
         token.type == Token::Type::end ? "the end" : quote(token.spelling));
  }

  [[nodiscard]] Deeper go_deeper() { return {nesting_, max_source_nesting}; }

  template <class... Children>
  [[nodiscard]] Node make(Node::Type type, Children... children) const {
    Node node = {.type = type, .line = line_};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  [[nodiscard]] Node literal(Value value) const {
    return {.type = Node::Type::literal, .line = line_, .value = std::move(value)};
  }

  static void adopt(Node& parent, Node child) {
    parent.height = std::max(parent.height, child.height + 1);
    check_nesting(parent.height, max_depth);
    parent.children.push_back(std::move(child));
  }

 private:
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int& line_;
  int nesting_ = 0;
};

}  // namespace stagepipe::jinja
