#include "text/template/arguments.h"

#include "base/error.h"
#include "base/printable.h"

namespace stagepipe::jinja {

std::optional<Value> Arguments::take_if_given(std::string_view name) {
  if (taken_ < positional_.size()) return std::move(positional_[taken_++]);
  spend_steps(named_.keys.size());
  for (std::size_t i = 0; i < named_.keys.size(); ++i) {
    if (named_.keys[i].text.view() != name) continue;
    Value value = std::move(named_.items[i]);
    named_.keys.erase(named_.keys.begin() + i);
    named_.items.erase(named_.items.begin() + i);
    return value;
  }
  return std::nullopt;
}

Value Arguments::take(std::string_view name) {
  if (auto value = take_if_given(name)) return *std::move(value);
  fail(ErrorKind::invalid, "a call has too few arguments");
}

Value Arguments::take(std::string_view name, const Value& otherwise) {
  return take_if_given(name).value_or(otherwise);
}

List Arguments::take_positional() {
  return {positional_.begin() + std::exchange(taken_, positional_.size()), positional_.end()};
}

Object Arguments::take_named() { return std::exchange(named_, {}); }

void Arguments::check_all_taken(std::string_view function) const {
  if (taken_ < positional_.size())
    refuse(fmt::format("argument {} of {}", taken_ + 1, quote(function)));
  if (!named_.keys.empty())
    refuse(fmt::format("argument {} of {}", quote(named_.keys[0].text.view()), quote(function)));
}

Value Builtin::operator()(const Value& subject, Arguments arguments) const {
  spend_steps();
  Value result = body(subject, arguments);
  arguments.check_all_taken(name);
  return result;
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

}  // namespace stagepipe::jinja
