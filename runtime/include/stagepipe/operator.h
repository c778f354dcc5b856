#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "stagepipe/error.h"
#include "stagepipe/value.h"

namespace stagepipe {

// The node that an operator is called for.
struct Node {
  using Attribute = std::variant<std::int64_t, float, std::string, Value, std::vector<std::int64_t>,
                                 std::vector<float>, std::vector<std::string>>;

  // `fallback` if the node does not have it. Throws `invalid` if it is of another type.
  template <class Type>
  [[nodiscard]] Type attribute(const std::string& key, Type fallback) const {
    const auto found = attributes.find(key);
    if (found == attributes.end()) return fallback;
    if (const Type* value = std::get_if<Type>(&found->second)) return *value;
    throw Error(ErrorKind::invalid, "attribute " + key + " has another type");
  }

  std::string name;
  std::map<std::string, Attribute> attributes;
  std::size_t output_count = 0;
};

// Where an operator's results go. All of this memory is the pool's, and so within the budget.
class Results {
 public:
  // The bytes of output `index`, to be filled before `compute` returns, and not kept after it.
  [[nodiscard]] virtual Buffer allocate(std::size_t index, const Shape& shape) = 0;

  // Copies `value` to output `index`. Strings can be given only so.
  virtual void set(std::size_t index, const Value& value) = 0;

  [[nodiscard]] virtual Buffer scratch(std::size_t bytes) = 0;

 protected:
  ~Results() = default;
};

// An operator on tensors. Both functions may throw, which fails only that load or that run. An
// input that the node leaves out has the type `undefined`.
struct Operator {
  std::string domain;  // "" is ONNX's own.
  std::string type;
  int opset = 1;  // It serves this version of the domain and later ones, up to its next.

  // Each output's element type, and as much of its shape as the inputs' types decide. It is called
  // while planning, where dimensions may be open, and again before each `compute`.
  std::function<std::vector<ValueType>(const Node& node, std::span<const ValueType> inputs)> infer;

  // Gives each output once. The inputs are only lent, and must not be written to.
  std::function<void(const Node& node, std::span<const Value> inputs, Results& results)> compute;
};

}  // namespace stagepipe

// A plug-in is a shared library that defines this function, and appends its operators in it.
extern "C" __attribute__((visibility("default"))) void stagepipe_operators_v1(
    std::vector<stagepipe::Operator>& operators);
