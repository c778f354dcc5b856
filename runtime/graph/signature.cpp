#include "runtime/graph/signature.h"

#include <algorithm>

#include "runtime/graph/sizes.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

using Port = Signature::Port;

const Port& find_port(const std::vector<Port>& ports, std::string_view name, const char* what) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return *found;
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(quote(port.name));
  fail(ErrorKind::invalid, "the model has no {} {}; it has {}", what, quote(name), list(names));
}

void check_against(const Port& port, const Value& value) {
  if (value.type != port.type.element) {
    fail(ErrorKind::invalid, "datatype is {}, but the model takes {}", name_of(value.type),
         name_of(port.type.element));
  }
  if (!port.type.allows(value.shape)) {
    fail(ErrorKind::invalid, "shape is {}, but the model takes {}", format_shape(value.shape),
         port.type.format_dimensions());
  }
  check_bytes(value);
}

}  // namespace

Signature Signature::of(const Graph& graph, const Sizes& sizes) {
  const auto make_port = [&](const std::string& name, ValueId id) {
    if (!sizes.types[id].is_tensor()) {
      fail(ErrorKind::invalid,
           "{} is a sequence, map or optional, and a model's inputs and outputs must be tensors; "
           "export it without one (for scikit-learn, with zipmap=False)",
           quote(name));
    }
    ValueType type = from_onnx(graph[graph.id_of(name)].declared->type());
    type.element = sizes.types[id].element;
    return Port{.name = name, .id = id, .type = std::move(type)};
  };
  Signature signature;
  for (const ValueId id : graph.inputs()) signature.inputs.push_back(make_port(graph[id].name, id));
  for (const auto& [name, id] : graph.outputs()) signature.outputs.push_back(make_port(name, id));
  return signature;
}

const Port& Signature::input(std::string_view name) const {
  return find_port(inputs, name, "input");
}

const Port& Signature::output(std::string_view name) const {
  return find_port(outputs, name, "output");
}

NumberedValues Signature::bind_inputs(NamedValues values) const {
  NumberedValues bound;
  for (auto& [name, value] : values) {
    const Port& port = input(name);
    if (std::ranges::contains(bound, port.id, &NumberedValue::id)) {
      fail(ErrorKind::invalid, "input {} is given twice", quote(name));
    }
    try {
      check_against(port, value);
    } catch (const Error& error) {
      throw error.at("input " + quote(name));
    }
    bound.push_back({port.id, std::move(value)});
  }
  for (const Port& port : inputs) {
    if (std::ranges::contains(bound, port.id, &NumberedValue::id)) continue;
    fail(ErrorKind::invalid, "input {} is missing; the model takes it as {} {}", quote(port.name),
         name_of(port.type.element), port.type.format_dimensions());
  }
  return bound;
}

NamedValues Signature::name_outputs(const NumberedValues& values) const {
  NamedValues named;
  for (const Port& port : outputs) {
    const auto found = std::ranges::find(values, port.id, &NumberedValue::id);
    check_invariant(found != values.end());
    named.push_back({port.name, found->value});
  }
  return named;
}

}  // namespace stagepipe
