#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "text/template/value.h"

namespace stagepipe::jinja {

// A function takes its parameters from these one by one, in order. Its caller then checks that
// none is left. A parameter with no name can be given only by position.
class Arguments {
 public:
  Arguments() = default;
  explicit Arguments(List positional) : positional_(std::move(positional)) {}

  void add(Value value) { positional_.push_back(std::move(value)); }
  void add(const Value& name, Value value) { named_.set(name, std::move(value)); }

  [[nodiscard]] std::optional<Value> take_if_given(std::string_view name = {});
  [[nodiscard]] Value take(std::string_view name = {});
  [[nodiscard]] Value take(std::string_view name, const Value& otherwise);
  [[nodiscard]] List take_positional();
  [[nodiscard]] Object take_named();
  [[nodiscard]] Arguments take_rest() { return std::exchange(*this, {}); }

  void check_all_taken(std::string_view function) const;

 private:
  List positional_;
  std::size_t taken_ = 0;
  Object named_;
};

// A filter, a test or a method.
struct Builtin {
  std::string_view name;
  Value (*body)(const Value& subject, Arguments& arguments);

  Value operator()(const Value& subject, Arguments arguments) const;
};

// Null if `table` has none of that name.
[[nodiscard]] const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

}  // namespace stagepipe::jinja
