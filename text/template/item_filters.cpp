#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "text/template/access.h"
#include "text/template/code_points.h"
#include "text/template/filters.h"
#include "text/template/operators.h"
#include "text/template/predicates.h"
#include "text/template/printing.h"
#include "text/template/string_operations.h"

namespace stagepipe::jinja {
namespace {

// Jinja's generators are lazy. Ours are filled at once, and fail only when read as far.
Value generate(const std::function<void(List&)>& fill) {
  List items;
  std::exception_ptr failure;
  try {
    fill(items);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    spend_steps(200);  // About what an exception costs.
    failure = std::current_exception();
  }
  Value generator(Kind::generator, std::move(items));
  generator.object->failure = failure;
  return generator;
}

void for_each_item(const Value& subject, const std::function<void(const Value&)>& visit) {
  const auto source = start_reading(subject);
  spend_steps(source->items.size());
  for (const Value& item : source->items) visit(item);
  if (source->failure) std::rethrow_exception(source->failure);
}

// `path` is none, an index, or such as "function.name" or "calls.0".
Value follow(Value item, const Value& path, const Value& otherwise = nullptr) {
  if (path.is(Kind::none)) return item;
  for (const Value& step : path.is_string() ? split(path.text, ".") : List{path}) {
    const std::string_view name = step.text.view();
    std::size_t index = 0;
    const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
    item = get_item(item, error == std::errc() && end == name.end() ? Value(index) : step);
    if (item.is(Kind::undefined) && !otherwise.is(Kind::none)) item = otherwise;
  }
  return item;
}

// What items are compared by.
struct ItemKey {
  static ItemKey from(Arguments& arguments) {
    return {is_true(arguments.take("case_sensitive", false)), arguments.take("attribute", nullptr)};
  }

  Value operator()(const Value& item) const {
    const Value key = follow(item, path);
    return key.is_string() && !case_sensitive ? change_case(key.text, Case::lower) : key;
  }

  bool case_sensitive;
  Value path;
};

Value sorted(const List& items, const std::function<Value(const Value&)>& key_of, bool reverse) {
  std::vector<std::pair<Value, const Value*>, Counted<std::pair<Value, const Value*>>> keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item), &item);
  std::ranges::stable_sort(keyed, [&](const auto& left, const auto& right) {
    return reverse ? less(right.first, left.first) : less(left.first, right.first);
  });
  List result;
  for (const auto& entry : keyed) result.push_back(*entry.second);
  return {Kind::list, std::move(result)};
}

Value sort_filter(const Value& subject, Arguments& arguments) {
  const bool reverse = is_true(arguments.take("reverse", false));
  const ItemKey key = ItemKey::from(arguments);
  const List paths = key.path.is_string() ? split(key.path.text, ",") : List{key.path};
  const auto keys_of = [&](const Value& item) {
    List keys;
    for (const Value& path : paths) keys.push_back(ItemKey{key.case_sensitive, path}(item));
    return Value(Kind::list, std::move(keys));
  };
  return sorted(iterate(subject), keys_of, reverse);
}

Value dictsort_filter(const Value& subject, Arguments& arguments) {
  const bool case_sensitive = is_true(arguments.take("case_sensitive", false));
  const Value by = arguments.take("by", "key");
  if (!equal(by, "key") && !equal(by, "value"))
    fail(ErrorKind::invalid, "'dictsort' sorts by 'key' or by 'value'");
  return sorted(pairs_of(subject), ItemKey{case_sensitive, equal(by, "key") ? 0 : 1},
                is_true(arguments.take("reverse", false)));
}

template <char sign>
Value extreme_filter(const Value& subject, Arguments& arguments) {
  const ItemKey key_of = ItemKey::from(arguments);
  Value best;
  std::optional<Value> best_key;
  for (const Value& item : iterate(subject)) {
    Value key = key_of(item);
    if (best_key && !compare(key, sign == '<' ? "<" : ">", *best_key)) continue;
    best = item;
    best_key = std::move(key);
  }
  return best;
}

Value unique_filter(const Value& subject, Arguments& arguments) {
  const ItemKey key_of = ItemKey::from(arguments);
  return generate([&](List& items) {
    Object seen;
    for_each_item(subject, [&](const Value& item) {
      seen.set(key_of(item), {});
      if (seen.keys.size() > items.size()) items.push_back(item);
    });
  });
}

Value map_filter(const Value& subject, Arguments& arguments) {
  const std::optional<Value> name = arguments.take_if_given();
  const Value path = name ? Value() : arguments.take("attribute");
  const Value otherwise = name ? Value() : arguments.take("default", nullptr);
  const Arguments rest = name ? arguments.take_rest() : Arguments();
  // Its arguments could name it again and again, with no nodes to count.
  if (name && equal(*name, "map")) refuse("the filter 'map' within itself");
  return generate([&](List& items) {
    if (!is_true(subject)) return;
    for_each_item(subject, [&](const Value& item) {
      items.push_back(name ? find_filter(name->as_string().view())(item, rest)
                           : follow(item, path, otherwise));
    });
  });
}

template <bool wanted, bool by_attribute>
Value select_filter(const Value& subject, Arguments& arguments) {
  const Value path = by_attribute ? arguments.take() : nullptr;
  const std::optional<Value> name = arguments.take_if_given();
  const Arguments rest = arguments.take_rest();
  return generate([&](List& items) {
    if (!is_true(subject)) return;
    for_each_item(subject, [&](const Value& item) {
      const Value tested = follow(item, path);
      if (is_true(name ? find_test(name->as_string().view())(tested, rest) : tested) == wanted)
        items.push_back(item);
    });
  });
}

Value items_filter(const Value& subject, Arguments& /*arguments*/) {
  return generate([&](List& items) {
    if (!subject.is(Kind::undefined)) items = pairs_of(subject);
  });
}

Value first_filter(const Value& subject, Arguments& /*arguments*/) {
  if (subject.is(Kind::string)) return get_item(subject, 0);
  const auto source = start_reading(subject);
  if (!source->items.empty()) return source->items.front();
  if (source->failure) std::rethrow_exception(source->failure);
  return {};
}

Value last_filter(const Value& subject, Arguments& /*arguments*/) {
  if (subject.is_string()) return get_item(subject, -1);
  return length(subject) == 0 ? Value() : start_reading(subject)->items.back();
}

Value reverse_filter(const Value& subject, Arguments& /*arguments*/) {
  if (subject.is_string()) return get_slice(subject, nullptr, nullptr, -1);
  List items = iterate(subject);
  std::ranges::reverse(items);
  return {subject.is(Kind::generator) ? Kind::list : Kind::generator, std::move(items)};
}

Value join_filter(const Value& subject, Arguments& arguments) {
  const String separator = to_string(arguments.take("d", ""));
  const Value path = arguments.take("attribute", nullptr);
  List items = iterate(subject);
  for (Value& item : items) item = to_string(follow(item, path));
  return join(items, separator);
}

Value sum_filter(const Value& subject, Arguments& arguments) {
  const Value path = arguments.take("attribute", nullptr);
  Value total = arguments.take("start", 0);
  if (total.is_string()) wrong_type(total, "a number or a list");
  for (const Value& item : iterate(subject)) total = calculate(total, "+", follow(item, path));
  // Its last digits depend on the version of Python.
  if (total.is(Kind::real)) refuse("the filter 'sum' on floats");
  return total;
}

Value length_filter(const Value& subject, Arguments& /*arguments*/) { return length(subject); }

}  // namespace

std::span<const Builtin> item_filters() {
  static constexpr auto filters = std::to_array<Builtin>({
      {"count", length_filter},
      {"dictsort", dictsort_filter},
      {"first", first_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"last", last_filter},
      {"length", length_filter},
      {"list",
       [](const Value& subject, Arguments&) { return Value(Kind::list, iterate(subject)); }},
      {"map", map_filter},
      {"max", extreme_filter<'>'>},
      {"min", extreme_filter<'<'>},
      {"reject", select_filter<false, false>},
      {"rejectattr", select_filter<false, true>},
      {"reverse", reverse_filter},
      {"select", select_filter<true, false>},
      {"selectattr", select_filter<true, true>},
      {"sort", sort_filter},
      {"sum", sum_filter},
      {"unique", unique_filter},
  });
  return filters;
}

}  // namespace stagepipe::jinja
