#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/template/arguments.h"

namespace stagepipe::jinja {

// A node of a template's tree. The comments list the children.
struct Node {
  enum class Type : std::uint8_t {
    literal,      // None; it has `value`.
    variable,     // None; it has `name`.
    list,         // Items.
    tuple,        // Items.
    dict,         // Keys and values in turn.
    attribute,    // Subject; `value` is the name.
    item,         // Subject, key.
    slice,        // Subject, start, stop, step.
    call,         // Function, arguments.
    builtin,      // Subject, arguments: a filter or a test.
    keyword,      // The value of the argument whose name is `value`.
    unary,        // Operand; `name` is the sign.
    binary,       // Left, right; `name` is the sign.
    comparison,   // First operand, then each further one within a `unary` that has its sign.
    conditional,  // Value, condition, other value.
    captured,     // None: what the block around it printed.

    sequence,    // Statements.
    scope,       // Statements, whose variables end with it.
    print,       // Value.
    branch,      // Conditions and sequences in turn.
    loop,        // Target, items, condition, scope, scope of `else`.
    jump,        // None; `name` is "break" or "continue".
    assignment,  // Target, value.
    block,       // Scope, then the assignment or the print that uses what it printed.
    macro,       // Scope, parameters; it has `name`.
    parameter,   // Default value; it has `name`.
  };

  Type type = Type::literal;
  int line = 0;
  int height = 1;
  std::string_view name;  // Points into the source.
  Value value;
  const Builtin* builtin = nullptr;
  std::vector<Node> children;
  std::vector<std::string_view> hidden;  // The variables that are undefined as a scope begins.
};

}  // namespace stagepipe::jinja
