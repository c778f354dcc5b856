#include "text/template/parser.h"

#include "text/template/expression_parser.h"

namespace stagepipe::jinja {
namespace {

class StatementParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Stops before the name of a tag in `ends`, or with none of those at the end of the source.
  Node statements(Node::Type type, std::initializer_list<std::string_view> ends) {
    const Deeper deeper = go_deeper();
    Node node = make(type);
    while (peek().type != Token::Type::end) {
      if (peek().type == Token::Type::text) {
        adopt(node, make(Node::Type::print, literal(take().value)));
      } else if (accept("{{")) {
        adopt(node, make(Node::Type::print, one_or_tuple()));
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::contains(ends, peek().spelling)) return node;
        adopt(node, statement());
        expect("%}");
      }
    }
    if (ends.size() > 0) unexpected(quote(*ends.begin()));
    return node;
  }

 private:
  Node body(Node::Type type, std::initializer_list<std::string_view> ends) {
    accept(":");
    expect("%}");
    return statements(type, ends);
  }

  Node scope_until(std::string_view end) {
    Node scope = body(Node::Type::scope, {end});
    take();
    return scope;
  }

  // One that `break` and `continue` cannot leave.
  Node function_until(std::string_view end) {
    const int outer = std::exchange(loops_, 0);
    Node scope = scope_until(end);
    loops_ = outer;
    return scope;
  }

  Node statement() {
    const std::string_view tag = expect_name();
    if (tag == "if") return branch();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "macro") return macro();
    if (tag == "filter") return filter_block();
    if (tag == "generation") return function_until("endgeneration");
    if ((tag == "break" || tag == "continue") && loops_ > 0)
      return {.type = Node::Type::jump, .name = tag};
    if (tag.starts_with("end") || tag == "else" || tag == "elif" || tag == "break" ||
        tag == "continue")
      fail(ErrorKind::invalid, "unexpected {}", quote(tag));
    refuse("the tag " + quote(tag));
  }

  Node branch() {
    Node node = make(Node::Type::branch);
    do {
      adopt(node, one_or_tuple(&ExpressionParser::disjunction));
      adopt(node, body(Node::Type::sequence, {"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) {
      adopt(node, literal(true));
      adopt(node, body(Node::Type::sequence, {"endif"}));
    }
    take();
    return node;
  }

  void check_target(const Node& target) const {
    if (target.type == Node::Type::tuple) {
      for (const Node& child : target.children) check_target(child);
    } else if (target.type != Node::Type::variable || (target.name == "loop" && loops_ > 0)) {
      fail(ErrorKind::invalid, "only variables can be set, and not 'loop'");
    }
  }

  Node target() {
    Node node = one_or_tuple(&ExpressionParser::primary);
    check_target(node);
    return node;
  }

  Node loop() {
    ++loops_;
    Node node = make(Node::Type::loop, target());
    expect("in");
    adopt(node, one_or_tuple(&ExpressionParser::disjunction));
    adopt(node, accept("if") ? expression() : literal(true));
    if (sees("recursive")) refuse("a 'recursive' loop");
    adopt(node, body(Node::Type::scope, {"endfor", "else"}));
    --loops_;
    adopt(node, take().spelling == "else" ? scope_until("endfor") : make(Node::Type::scope));
    return node;
  }

  Node more_filters(Node subject) {
    while (accept("|")) subject = filter(std::move(subject));
    return subject;
  }

  Node assignment() {
    Node place = peek().type == Token::Type::name && sees(".", 1) ? primary() : target();
    if (place.type == Node::Type::variable && accept(".")) {
      place = make(Node::Type::attribute, std::move(place));
      place.value = String(expect_name());
    }
    if (accept("=")) return make(Node::Type::assignment, std::move(place), one_or_tuple());
    Node use =
        make(Node::Type::assignment, std::move(place), more_filters(make(Node::Type::captured)));
    return make(Node::Type::block, scope_until("endset"), std::move(use));
  }

  Node filter_block() {
    Node use = make(Node::Type::print, more_filters(filter(make(Node::Type::captured))));
    return make(Node::Type::block, scope_until("endfilter"), std::move(use));
  }

  Node macro() {
    Node node = make(Node::Type::macro);
    node.name = expect_name();
    std::vector<Node> parameters;
    bool defaults = false;
    expect("(");
    while (!accept(")")) {
      if (!parameters.empty()) expect(",");
      const std::string_view name = expect_name();
      if (defaults && !sees("=")) unexpected("a default value");
      defaults = accept("=");
      parameters.push_back(
          make(Node::Type::parameter,
               defaults ? expression() : literal({String(name), Kind::undefined})));
      parameters.back().name = name;
    }
    adopt(node, function_until("endmacro"));
    for (Node& parameter : parameters) adopt(node, std::move(parameter));
    return node;
  }

  int loops_ = 0;
};

}  // namespace

Node parse(const String& source, int& line) {
  return StatementParser(read_tokens(source, line), line).statements(Node::Type::scope, {});
}

}  // namespace stagepipe::jinja
