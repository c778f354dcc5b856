#include "text/template/loop.h"

#include "base/error.h"
#include "text/template/arguments.h"

namespace stagepipe::jinja {

Loop::Loop(const Value& items, std::function<bool(const Value&)> accepts)
    : source_(start_reading(items)), accepts_(std::move(accepts)), variable_(Kind::loop, {}) {
  variable_.object->call = [this](Arguments& name) { return attribute(name.take().text); };
}

Loop::~Loop() {
  variable_.object->call = [](Arguments&) -> Value { refuse("'loop' after the end of its loop"); };
}

bool Loop::has(std::size_t count) {
  while (accepted_.size() < count && tested_ < source_->items.size()) {
    const Value& item = source_->items[tested_++];
    if (accepts_(item)) accepted_.push_back(item);
  }
  if (accepted_.size() >= count) return true;
  if (source_->failure) std::rethrow_exception(source_->failure);
  return false;
}

Value Loop::attribute(const String& name) {
  const auto size = [this] {
    has(source_->items.size() + 1);
    return accepted_.size();
  };
  const std::string_view word = name.view();
  if (word == "index") return position_;
  if (word == "index0") return position_ - 1;
  if (word == "first") return position_ == 1;
  if (word == "last") return !has(position_ + 1);
  if (word == "length") return size();
  if (word == "revindex") return size() - position_ + 1;
  if (word == "revindex0") return size() - position_;
  if (word == "depth") return 1;
  if (word == "depth0") return 0;
  if (word == "previtem" && position_ > 1) return accepted_[position_ - 2];
  if (word == "nextitem" && has(position_ + 1)) return accepted_[position_];
  if (word == "changed") refuse("the method 'changed'");
  if (word != "cycle") return {name, Kind::undefined};
  return Value(Function([index = position_ - 1](Arguments& arguments) {
    const List choices = arguments.take_positional();
    if (choices.empty()) fail(ErrorKind::invalid, "'cycle' has no arguments");
    return choices[index % choices.size()];
  }));
}

}  // namespace stagepipe::jinja
