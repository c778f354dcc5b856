#include "graph/signature.h"

#include <algorithm>
#include <set>

#include <boost/container/flat_set.hpp>
#include <boost/container/small_vector.hpp>

#include "base/printable.h"
#include "base/words.h"
#include "graph/sizes.h"
#include "tensor/parts.h"

namespace stagepipe {
namespace {

using Port = Signature::Port;

const Port& find_port(const std::vector<Port>& ports, std::string_view name, const char* what) {
  auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) {
    found = std::ranges::find_if(ports, [&](const Port& port) {
      return !port.type.is_tensor() && is_part_of(name, port.name);
    });
  }
  if (found != ports.end()) return *found;
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(quote(port.name));
  fail(ErrorKind::invalid, "the model has no {} {}; it has {}", what, quote(name), list(names));
}

void check_against(const Port& port, const Value& value) {
  if (port.type.is_tensor() && value.type != port.type.element) {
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
    ValueType type = from_onnx(graph[id].declared->type());
    type.element = sizes.types[id].element;
    return Port{.name = name, .id = id, .type = std::move(type)};
  };
  Signature signature;
  for (const ValueId id : graph.inputs()) signature.inputs.push_back(make_port(graph[id].name, id));
  for (const auto& [name, id] : graph.outputs()) signature.outputs.push_back(make_port(name, id));
  for (const auto& [name, declared] : graph.model().overridable)
    signature.overridable.push_back(make_port(name, graph.id_of(name)));
  return signature;
}

const Port& Signature::input(std::string_view name) const {
  const auto other =
      std::ranges::find_if(overridable, [&](const Port& port) { return port.name == name; });
  return other != overridable.end() ? *other : find_port(inputs, name, "input");
}

const Port& Signature::output(std::string_view name) const {
  return find_port(outputs, name, "output");
}

NumberedValues Signature::bind_inputs(NamedValues values, Pool& pool) const {
  boost::container::small_flat_set<const Port*, 16> given;
  std::set<std::string_view> parts_given;
  NumberedValues bound;
  bound.reserve(inputs.size());
  for (auto& [name, value] : values) {
    const Port& port = input(name);
    if (port.type.is_tensor() ? !given.insert(&port).second : !parts_given.insert(name).second)
      fail(ErrorKind::invalid, "input {} is given twice", quote(name));
    try {
      check_against(port, value);
    } catch (const Error& error) {
      throw error.at("input " + quote(name));
    }
    if (port.type.is_tensor()) bound.push_back({port.id, std::move(value)});
  }
  for (const Port& port : inputs) {
    if (port.type.is_tensor()) {
      if (given.contains(&port)) continue;
      fail(ErrorKind::invalid, "input {} is missing; the model takes it as {} {}", quote(port.name),
           name_of(port.type.element), port.type.format_dimensions());
    }
    const Value& parts = bound.emplace_back(port.id, gather_parts(port.name, values, pool)).value;
    if (parts.bytes.size() == 0 && port.type.kind != ValueType::Kind::optional) {
      fail(ErrorKind::invalid,
           "input {} is missing; give a sequence of at least one tensor as NAME/0, NAME/1 and so "
           "on, and a map as NAME/keys and NAME/values",
           quote(port.name));
    }
  }
  return bound;
}

NamedValues Signature::name_outputs(const NumberedValues& values) const {
  NamedValues named;
  named.reserve(outputs.size());
  for (const Port& port : outputs) {
    const auto found = std::ranges::find(values, port.id, &NumberedValue::id);
    check_invariant(found != values.end());
    if (port.type.is_tensor()) {
      named.push_back({port.name, found->value});
    } else {
      named.append_range(unpack_parts(port.name, found->value));
    }
  }
  return named;
}

}  // namespace stagepipe
