#pragma once

#include <functional>
#include <memory>

#include "text/template/value.h"

namespace stagepipe::jinja {

// The state of a `for`. As in Jinja, an item is put to the loop's condition only once it is needed,
// so the condition sees what the body has done to namespaces.
class Loop {
 public:
  Loop(const Value& items, std::function<bool(const Value&)> accepts);
  ~Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  // Moves to the next item, if there is one.
  bool advance() { return has(++position_); }
  [[nodiscard]] Value item() const { return accepted_[position_ - 1]; }
  // What the body knows as `loop`.
  [[nodiscard]] const Value& variable() const { return variable_; }

 private:
  bool has(std::size_t count);
  Value attribute(const String& name);

  std::shared_ptr<const Object> source_;
  std::function<bool(const Value&)> accepts_;
  std::size_t tested_ = 0;
  List accepted_;
  std::size_t position_ = 0;  // Counted from 1.
  Value variable_;
};

}  // namespace stagepipe::jinja
