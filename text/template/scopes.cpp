#include "text/template/scopes.h"

#include "base/printable.h"

namespace stagepipe::jinja {
namespace {

class ScopeResolver {
 public:
  ScopeResolver(std::set<std::string_view>& inputs, int& line, const ScopeResolver* outer = nullptr)
      : inputs_(inputs), line_(line), outer_(outer) {}

  // `owner` is the loop or the macro whose body this is, or else `scope` itself.
  void resolve(Node& scope, Node& owner) {
    scope_ = &scope;
    if (owner.type == Node::Type::loop) {
      declare(owner.children[0]);
      visit(owner.children[2]);
      known_.insert("loop");
    } else if (owner.type == Node::Type::macro) {
      const auto parameters = std::span(owner.children).subspan(1);
      for (const Node& parameter : parameters) declare(parameter);
      for (Node& parameter : parameters) visit(parameter);
    }
    for (Node& statement : scope.children) visit(statement);
    for (const auto& [inner, its_owner] : inner_)
      ScopeResolver(inputs_, line_, this).resolve(*inner, *its_owner);
  }

 private:
  // Returns whether no scope knew `name` before.
  bool learn(std::string_view name) {
    for (const ScopeResolver* scope = this; scope != nullptr; scope = scope->outer_) {
      if (scope->known_.contains(name)) return false;
    }
    known_.insert(name);
    return true;
  }

  void declare(const Node& target) {
    known_.insert(target.name);
    if (target.type != Node::Type::tuple) return;
    for (const Node& child : target.children) declare(child);
  }

  void load(const Node& variable) {
    if (!learn(variable.name)) return;
    line_ = variable.line;
    for (const std::string_view special :
         {"caller", "cycler", "joiner", "kwargs", "lipsum", "self", "varargs"}) {
      if (variable.name == special) refuse(quote(special));
    }
    inputs_.insert(variable.name);
  }

  void store(Node& target) {
    if (target.type == Node::Type::attribute) return visit(target);
    if (target.type == Node::Type::tuple) {
      for (Node& child : target.children) store(child);
    } else if (learn(target.name)) {
      if (branches_ == 0) return scope_->hidden.push_back(target.name);
      inputs_.insert(target.name);
    }
  }

  void visit(Node& node) {
    std::vector<Node>& children = node.children;
    switch (node.type) {
      case Node::Type::variable:
        return load(node);
      case Node::Type::scope:
        return void(inner_.emplace_back(&node, &node));
      case Node::Type::assignment:
        visit(children[1]);
        return store(children[0]);
      case Node::Type::macro:
        inner_.emplace_back(children.data(), &node);
        return store(node);
      case Node::Type::loop:
        visit(children[1]);
        inner_.emplace_back(&children[3], &node);
        return visit(children[4]);
      default:
        branches_ += node.type == Node::Type::sequence ? 1 : 0;
        for (Node& child : children) visit(child);
        branches_ -= node.type == Node::Type::sequence ? 1 : 0;
    }
  }

  std::set<std::string_view>& inputs_;
  int& line_;
  const ScopeResolver* outer_;
  Node* scope_ = nullptr;
  std::set<std::string_view> known_;
  std::vector<std::pair<Node*, Node*>> inner_;  // Scopes and their owners.
  int branches_ = 0;
};

}  // namespace

std::set<std::string_view> resolve_scopes(Node& root, int& line) {
  std::set<std::string_view> inputs;
  ScopeResolver(inputs, line).resolve(root, root);
  return inputs;
}

}  // namespace stagepipe::jinja
