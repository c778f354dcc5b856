#include "text/template/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/template/code_points.h"
#include "text/template/methods.h"
#include "text/template/string_operations.h"

namespace stagepipe::jinja {
namespace {

Value missing_part(const Value& key) { return {key.text, Kind::undefined}; }

const Value* find_entry(const Value& subject, const Value& key) {
  if (subject.is(Kind::undefined)) wrong_type(subject, "something with parts");
  return subject.is(Kind::dict) || subject.is(Kind::space) ? subject.object->find(key) : nullptr;
}

Value substring(const Value& string, Integer start, Integer count) {
  const String rest =
      string.text.part(skip_code_points(string.text.view(), static_cast<std::size_t>(start)));
  return {rest.part(0, skip_code_points(rest.view(), static_cast<std::size_t>(count))),
          string.kind};
}

}  // namespace

Value get_attribute(const Value& subject, const Value& name) {
  if (subject.is(Kind::loop)) {
    Arguments arguments({name});
    return subject.object->call(arguments);
  }
  if (auto method = find_method(subject, name.text)) return *std::move(method);
  const Value* entry = find_entry(subject, name);
  return entry != nullptr ? *entry : missing_part(name);
}

Value get_item(const Value& subject, const Value& key) {
  if (const Value* entry = find_entry(subject, key)) return *entry;
  if (key.is_string()) return get_attribute(subject, key);
  if (!key.is_integer() || (!subject.is_string() && !subject.is_array())) return {};
  const Integer size = length(subject);
  const Integer index = key.integer < 0 ? key.integer + size : key.integer;
  if (index < 0 || index >= size) return {};
  if (subject.is_string()) return substring(subject, index, 1);
  return subject.object->items[static_cast<std::size_t>(index)];
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (!subject.is_string() && !subject.is_array()) wrong_type(subject, "a string or a list");
  const Integer stride = step.is(Kind::none) ? 1 : step.as_integer();
  if (stride == 0) fail(ErrorKind::invalid, "a slice has a step of 0");
  const Integer size = length(subject);
  const Integer lowest = stride > 0 ? 0 : -1;
  const Integer highest = lowest + size;
  const auto place = [&](const Value& bound, Integer otherwise) {
    if (bound.is(Kind::none)) return otherwise;
    return std::clamp(bound.as_integer() + (bound.integer < 0 ? size : 0), lowest, highest);
  };
  const Integer first = place(start, stride > 0 ? lowest : highest);
  const Integer end = place(stop, stride > 0 ? highest : lowest);
  if (subject.is_string() && stride == 1)
    return substring(subject, first, std::max(first, end) - first);
  const auto source = start_reading(subject);
  List items;
  for (Integer i = first; stride > 0 ? i < end : i > end; i += stride)
    items.push_back(source->items[static_cast<std::size_t>(i)]);
  if (subject.is_string()) return {join(items, {}), subject.kind};
  return {subject.kind, std::move(items)};
}

}  // namespace stagepipe::jinja
