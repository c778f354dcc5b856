#include "text/template/interpreter.h"

#include "base/error.h"
#include "text/template/access.h"
#include "text/template/globals.h"
#include "text/template/loop.h"
#include "text/template/operators.h"
#include "text/template/printing.h"

namespace stagepipe::jinja {
namespace {

struct Scope {
  explicit Scope(const Scope* around) : outer(around) {}

  const Scope* outer;
  Variables variables;
  std::shared_ptr<Scope*> handle;  // By which a macro can tell that its scope has ended.
};

enum class Flow : std::uint8_t { onward, next_item, out_of_loop };

class Interpreter {
 public:
  explicit Interpreter(int& line) : line_(line) {}

  // Runs the statements of `node` in `scope`, which is new.
  Flow enter(const Node& node, Scope& scope, String& out) {
    spend_steps(1 + 2 * node.hidden.size());
    for (const std::string_view name : node.hidden)
      scope.variables.try_emplace(name, String(name), Kind::undefined);
    return run_all(node, scope, out);
  }

 private:
  Flow run_all(const Node& node, Scope& scope, String& out) {
    for (const Node& statement : node.children) {
      if (const Flow flow = run(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run(const Node& node, Scope& scope, String& out) {
    const Deeper deeper(depth_, max_depth);
    spend_steps();
    const std::vector<Node>& children = node.children;
    switch (node.type) {
      case Node::Type::print:
        out.append(to_string(evaluate(children[0], scope)));
        break;
      case Node::Type::assignment:
        assign(children[0], evaluate(children[1], scope), scope);
        break;
      case Node::Type::macro:
        define(node, scope);
        break;
      case Node::Type::branch:
        for (std::size_t i = 0; i < children.size(); i += 2) {
          if (is_true(evaluate(children[i], scope))) return run_all(children[i + 1], scope, out);
        }
        break;
      case Node::Type::loop:
        return run_loop(node, scope, out);
      case Node::Type::block:
        return run_block(node, scope, out);
      case Node::Type::jump:
        return node.name == "break" ? Flow::out_of_loop : Flow::next_item;
      default:
        Scope inner(&scope);
        return enter(node, inner, out);
    }
    return Flow::onward;
  }

  Flow run_loop(const Node& node, Scope& scope, String& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    Loop loop(evaluate(node.children[1], scope), [&](const Value& item) {
      Scope inner(&scope);
      if (condition.type != Node::Type::literal) assign(target, item, inner);
      return is_true(evaluate(condition, inner));
    });
    bool completed = false;  // Jinja runs `else` unless the body reached its end at least once.
    for (Flow flow = Flow::onward; flow != Flow::out_of_loop && loop.advance();) {
      Scope inner(&scope);
      assign(target, loop.item(), inner);
      inner.variables["loop"] = loop.variable();
      flow = enter(node.children[3], inner, out);
      completed = completed || flow == Flow::onward;
    }
    return completed ? Flow::onward : run(node.children[4], scope, out);
  }

  Flow run_block(const Node& node, Scope& scope, String& out) {
    String printed;
    Scope inner(&scope);
    if (const Flow flow = enter(node.children[0], inner, printed); flow != Flow::onward)
      return flow;
    inner.variables[""] = printed;  // The name of a `captured` node.
    const Node& use = node.children[1];
    const Value value = evaluate(use.children.back(), inner);
    if (use.type == Node::Type::assignment) {
      assign(use.children[0], value, scope);
    } else {
      if (!value.is_string()) wrong_type(value, "a string");
      out.append(value.text);
    }
    return Flow::onward;
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    spend_steps();
    if (target.type == Node::Type::variable) return void(scope.variables[target.name] = value);
    if (target.type == Node::Type::attribute)
      return set_in_namespace(evaluate(target.children[0], scope), target.value, value);
    const List items = iterate(value);
    if (items.size() != target.children.size()) {
      fail(ErrorKind::invalid, "expected {} values, but got {}", target.children.size(),
           items.size());
    }
    for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i], scope);
  }

  void define(const Node& macro, Scope& scope) {
    if (!scope.handle) scope.handle = std::make_shared<Scope*>(&scope);
    scope.variables[macro.name] =
        Value(Function([this, &macro, home = std::weak_ptr(scope.handle)](Arguments& arguments) {
          if (home.expired()) refuse("calling a macro after the end of its scope");
          return run_macro(macro, **home.lock(), arguments);
        }));
  }

  Value run_macro(const Node& macro, const Scope& home, Arguments& arguments) {
    const Deeper deeper(depth_, max_depth);
    Scope scope(&home);
    std::vector<const Node*> left_out;
    for (const Node& parameter : std::span(macro.children).subspan(1)) {
      std::optional<Value> given = arguments.take_if_given(parameter.name);
      if (!given) left_out.push_back(&parameter);
      scope.variables[parameter.name] = std::move(given).value_or(Value());
    }
    arguments.check_all_taken(macro.name);
    for (const Node* parameter : left_out)
      scope.variables[parameter->name] = evaluate(parameter->children[0], scope);
    String out;
    enter(macro.children[0], scope, out);
    return out;
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Deeper deeper(depth_, max_depth);
    spend_steps();
    line_ = node.line;
    switch (node.type) {
      case Node::Type::variable:
      case Node::Type::captured:
        return look_up(node.name, scope);
      case Node::Type::list:
      case Node::Type::tuple:
      case Node::Type::dict:
        return collect(node, scope);
      case Node::Type::attribute:
      case Node::Type::item:
      case Node::Type::slice:
        return access(node, scope);
      case Node::Type::call:
      case Node::Type::builtin:
        return call(node, scope);
      case Node::Type::unary:
      case Node::Type::binary:
        return operate(node, scope);
      case Node::Type::comparison:
        return compare_all(node, scope);
      case Node::Type::conditional:
        return evaluate(node.children[is_true(evaluate(node.children[1], scope)) ? 0 : 2], scope);
      default:
        return node.value;
    }
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      spend_on_bytes(2);
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return globals_.find(name);
  }

  List evaluate_all(const Node& node, const Scope& scope) {
    List values;
    values.reserve(node.children.size());
    for (const Node& child : node.children) values.push_back(evaluate(child, scope));
    return values;
  }

  Value collect(const Node& node, const Scope& scope) {
    List values = evaluate_all(node, scope);
    if (node.type != Node::Type::dict)
      return {node.type == Node::Type::list ? Kind::list : Kind::tuple, std::move(values)};
    Object dict;
    for (std::size_t i = 0; i < values.size(); i += 2) dict.set(values[i], values[i + 1]);
    return {Kind::dict, std::move(dict.items), std::move(dict.keys)};
  }

  Value access(const Node& node, const Scope& scope) {
    if (node.type == Node::Type::attribute)
      return get_attribute(evaluate(node.children[0], scope), node.value);
    const List parts = evaluate_all(node, scope);
    if (node.type == Node::Type::item) return get_item(parts[0], parts[1]);
    return get_slice(parts[0], parts[1], parts[2], parts[3]);
  }

  Value call(const Node& node, const Scope& scope) {
    const Node& first = node.children[0];
    const Value subject = evaluate(first, scope);
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.type == Node::Type::keyword) {
        arguments.add(argument.value, evaluate(argument.children[0], scope));
      } else {
        arguments.add(evaluate(argument, scope));
      }
    }
    if (node.builtin != nullptr) return (*node.builtin)(subject, std::move(arguments));
    if (!subject.is(Kind::function)) wrong_type(subject, "a function");
    Value result = subject.object->call(arguments);
    arguments.check_all_taken(first.name.empty() ? first.value.text.view() : first.name);
    return result;
  }

  Value operate(const Node& node, const Scope& scope) {
    Value first = evaluate(node.children[0], scope);
    if (node.type == Node::Type::unary) {
      if (node.name == "not") return !is_true(first);
      if (!first.is_number()) wrong_type(first, "a number");
      return calculate(node.name == "-" ? -1 : 1, "*", first);
    }
    const bool logical = node.name == "and" || node.name == "or";
    if (logical && is_true(first) == (node.name == "or")) return first;
    Value second = evaluate(node.children[1], scope);
    return logical ? std::move(second) : calculate(first, node.name, second);
  }

  bool compare_all(const Node& node, const Scope& scope) {
    Value left = evaluate(node.children[0], scope);
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = evaluate(link.children[0], scope);
      if (!compare(left, link.name, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  int& line_;
  int depth_ = 0;
  Globals globals_;
};

}  // namespace

String interpret(const Node& root, Variables inputs, int& line) {
  Interpreter interpreter(line);
  Scope outside(nullptr);
  outside.variables = std::move(inputs);
  Scope scope(&outside);
  String out;
  interpreter.enter(root, scope, out);
  return out;
}

}  // namespace stagepipe::jinja
