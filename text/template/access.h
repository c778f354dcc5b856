#pragma once

#include "text/template/value.h"

// Parts of values. What is not there is undefined, but what is undefined has no parts.
namespace stagepipe::jinja {

// `subject.name`: a method, or else an item.
[[nodiscard]] Value get_attribute(const Value& subject, const Value& name);
// `subject[key]`: an item, or else a method.
[[nodiscard]] Value get_item(const Value& subject, const Value& key);
// `subject[start:stop:step]`, with none for what is left out.
[[nodiscard]] Value get_slice(const Value& subject, const Value& start, const Value& stop,
                              const Value& step);

}  // namespace stagepipe::jinja
