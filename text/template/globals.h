#pragma once

#include <string_view>

#include "base/error.h"
#include "text/template/value.h"

namespace stagepipe::jinja {

// What raise_exception() throws.
struct Raised : Error {
  using Error::Error;
};

// The functions that Transformers gives a template, for one rendering.
class Globals {
 public:
  Globals() = default;
  ~Globals();
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;

  // Undefined if there is none of that name.
  [[nodiscard]] Value find(std::string_view name);

 private:
  // Namespaces can hold each other, in circles or in long chains. So all live until the end, and
  // are then emptied one by one.
  List namespaces_;
};

void set_in_namespace(const Value& space, const Value& name, Value value);

}  // namespace stagepipe::jinja
