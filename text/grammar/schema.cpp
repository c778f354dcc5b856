#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/error.h"
#include "text/grammar/string_pattern.h"

namespace stagepipe {
namespace {

using JsonObject = boost::json::object;

constexpr std::array unenforced_keywords{
    "not",      "if",          "dependencies", "dependentRequired", "dependentSchemas",
    "contains", "$dynamicRef", "$recursiveRef"};
// Beside one of these, xgrammar reads no other.
constexpr std::array overriding_keywords{"$ref", "const", "enum", "anyOf", "oneOf", "allOf"};

const std::map<std::string_view, std::string_view>& types_of_keywords() {
  static const std::map<std::string_view, std::string_view> types{
      {"minLength", "string"},
      {"maxLength", "string"},
      {"pattern", "string"},
      {"minimum", "number"},
      {"maximum", "number"},
      {"exclusiveMinimum", "number"},
      {"exclusiveMaximum", "number"},
      {"multipleOf", "integer"},
      {"items", "array"},
      {"prefixItems", "array"},
      {"minItems", "array"},
      {"maxItems", "array"},
      {"properties", "object"},
      {"required", "object"},
      {"minProperties", "object"},
      {"maxProperties", "object"},
      {"propertyNames", "object"},
      {"patternProperties", "object"},
      {"additionalProperties", "object"}};
  return types;
}

[[noreturn]] void cannot_enforce(std::string_view keyword, std::string_view beside = "") {
  fail(ErrorKind::unsupported, "'{}'{} cannot be enforced; leave it out", keyword,
       beside.empty() ? "" : fmt::format(" beside '{}'", beside));
}

bool names_type(const JsonObject& schema, std::string_view type) {
  const boost::json::value* named = schema.if_contains("type");
  if (named == nullptr) return false;
  return named->is_array() ? std::ranges::contains(named->get_array(), boost::json::value(type))
                           : *named == boost::json::value(type);
}

bool has_named_type(const JsonObject& schema, const boost::json::value& value) {
  if (!schema.contains("type")) return true;
  if (value.is_number()) {
    const auto number = value.to_number<double>();
    return names_type(schema, "number") ||
           (names_type(schema, "integer") && number == std::trunc(number));
  }
  return names_type(schema, value.is_bool() ? "boolean" : to_string(value.kind()));
}

void settle_siblings(JsonObject& schema, std::string_view overriding) {
  for (const auto& member : schema) {
    const std::string_view key = member.key();
    const bool is_rival = std::ranges::contains(overriding_keywords, key) && key != overriding &&
                          !(overriding == "const" && key == "enum");
    if (is_rival || types_of_keywords().contains(key)) cannot_enforce(key, overriding);
  }
  boost::json::array* options = schema[overriding].if_array();
  if (options == nullptr || overriding == "const" || !schema.contains("type")) return;
  if (overriding == "enum") {
    const auto unfit = std::ranges::remove_if(
        *options, [&](const boost::json::value& value) { return !has_named_type(schema, value); });
    options->erase(unfit.begin(), unfit.end());
    return;
  }
  for (boost::json::value& option : *options) {
    if (option.is_object()) option.get_object().emplace("type", schema.at("type"));
  }
}

void settle_object(JsonObject& schema) {
  // Left open, an object with properties gets no others, and one without gets any.
  if (!schema.contains("properties") && !schema.contains("patternProperties"))
    schema.emplace("additionalProperties", true);
  if (const boost::json::value* required = schema.if_contains("required");
      required != nullptr && required->is_array()) {
    const boost::json::value* others = schema.if_contains("additionalProperties");
    const boost::json::value other = others != nullptr ? *others : boost::json::value(true);
    const boost::json::array names = required->get_array();
    JsonObject* properties = schema.emplace("properties", JsonObject()).first->value().if_object();
    for (const boost::json::value& name : names) {
      if (properties != nullptr && name.is_string()) properties->emplace(name.get_string(), other);
    }
  }
  for (const char* keyword : {"patternProperties", "propertyNames"}) {
    if (schema.contains(keyword) && schema.contains("properties"))
      cannot_enforce(keyword, "properties");
  }
}

// xgrammar writes a number that has bounds with six decimals at most, and nothing if none fits.
void check_has_a_number(const JsonObject& schema) {
  const auto bound = [&](const char* keyword, double otherwise) {
    const boost::json::value* value = schema.if_contains(keyword);
    return value != nullptr && value->is_number() ? value->to_number<double>() : otherwise;
  };
  const double low = std::max(bound("minimum", -HUGE_VAL),
                              std::nextafter(bound("exclusiveMinimum", -HUGE_VAL), HUGE_VAL));
  const double high = std::min(bound("maximum", HUGE_VAL),
                               std::nextafter(bound("exclusiveMaximum", HUGE_VAL), -HUGE_VAL));
  const double nearest = std::round(low * 1e6);
  if (high - low >= 1 || (low <= high && (nearest + (nearest / 1e6 < low ? 1 : 0)) / 1e6 <= high))
    return;
  fail(ErrorKind::unsupported,
       "a number with bounds gets six decimals at most, and none lies from {:g} to {:g}; widen "
       "them, or leave them out",
       low, high);
}

void settle_patterns(JsonObject& schema) {
  if (boost::json::value* pattern = schema.if_contains("pattern");
      pattern != nullptr && pattern->is_string()) {
    *pattern = enforceable_pattern(pattern->get_string());
    schema.stable_erase("format");  // It would win.
  }
  if (boost::json::value* all = schema.if_contains("patternProperties");
      all != nullptr && all->is_object()) {
    JsonObject settled;
    for (auto& member : all->get_object())
      settled[enforceable_pattern(member.key())] = std::move(member.value());
    *all = std::move(settled);
  }
}

// xgrammar's time grows with the square of these, or faster.
void check_widths(const JsonObject& schema) {
  const auto check = [&](std::string_view keyword, std::size_t most, std::string_view where = "") {
    const boost::json::value* value = schema.if_contains(keyword);
    if (value == nullptr || !value->is_structured()) return;
    if ((value->is_array() ? value->get_array().size() : value->get_object().size()) > most)
      fail(ErrorKind::invalid, "one '{}'{} may have {} entries at most", keyword, where, most);
  };
  for (const char* keyword : {"enum", "anyOf", "oneOf"}) check(keyword, 2000);
  check("properties", 500);
  if (schema.contains("minProperties") || schema.contains("maxProperties"))
    check("properties", 32, " beside a bound on their number");
}

void enforce_within(JsonObject& schema) {
  for (auto& member : schema) {
    const std::string_view key = member.key();
    boost::json::value& value = member.value();
    if (key == "properties" || key == "patternProperties" || key == "$defs" ||
        key == "definitions") {
      if (!value.is_object()) continue;
      for (auto& inner : value.get_object()) make_enforceable(inner.value());
    } else if (key == "prefixItems" || key.ends_with("Of")) {
      if (value.is_array()) std::ranges::for_each(value.get_array(), make_enforceable);
    } else if (key == "items" || key == "additionalProperties" || key == "propertyNames" ||
               key.starts_with("unevaluated")) {
      make_enforceable(value);
    }
  }
}

}  // namespace

void make_enforceable(boost::json::value& schema) {
  if (!schema.is_object()) return;
  JsonObject& object = schema.get_object();
  const auto is_there = [&](std::string_view keyword) { return object.contains(keyword); };
  if (const auto* found = std::ranges::find_if(unenforced_keywords, is_there);
      found != unenforced_keywords.end())
    cannot_enforce(*found);
  if (is_there("uniqueItems") && object.at("uniqueItems") != false) cannot_enforce("uniqueItems");
  if (is_there("discriminator") && is_there("oneOf") &&
      !is_there("anyOf")) {  // So they exclude each other.
    boost::json::value options = std::move(object.at("oneOf"));
    object.stable_erase("oneOf");
    object["anyOf"] = std::move(options);
  }
  if (const auto* found = std::ranges::find_if(overriding_keywords, is_there);
      found != overriding_keywords.end()) {
    settle_siblings(object, *found);
  } else {
    for (const auto& [keyword, type] : types_of_keywords()) {
      if (is_there(keyword)) object.emplace("type", type);
    }
    settle_patterns(object);
    if (names_type(object, "number")) check_has_a_number(object);
    if (names_type(object, "object")) settle_object(object);
    if (names_type(object, "array") && !is_there("prefixItems")) object.emplace("items", true);
  }
  check_widths(object);
  enforce_within(object);
}

}  // namespace stagepipe
