#include "text/template/chat_template.h"

#include <boost/json/value.hpp>

#include "base/error.h"
#include "text/template/code_points.h"
#include "text/template/globals.h"
#include "text/template/interpreter.h"
#include "text/template/parser.h"
#include "text/template/scopes.h"

namespace stagepipe {
namespace jinja {
namespace {

// Without a byte order mark or a last line break, and with \n for all the others.
String clean_source(std::string_view source, int& line) {
  if (source.size() > max_source_bytes)
    fail(ErrorKind::does_not_fit, "it is longer than {} MiB", max_source_bytes >> 20);
  if (source.starts_with("\uFEFF")) source.remove_prefix(3);
  std::string text;
  while (!source.empty()) {
    const auto [code, size] = first_code_point(source);
    if (code < 0) fail(ErrorKind::invalid, "it is not UTF-8");
    if (!source.starts_with("\r\n")) text += code == '\r' ? "\n" : source.substr(0, size);
    if (code == '\n') ++line;
    source.remove_prefix(size);
  }
  if (text.ends_with('\n')) text.pop_back();
  line = 1;
  return String(text);
}

Value from_json(const boost::json::value& json, bool from_user, int nesting = 0) {
  if (json.is_null()) return nullptr;
  if (json.is_bool()) return json.get_bool();
  if (json.is_int64()) return Integer{json.get_int64()};
  if (json.is_uint64()) return Integer{json.get_uint64()};
  if (json.is_double()) return json.get_double();
  if (json.is_string()) return String(json.get_string(), from_user);
  const Deeper deeper(nesting, max_nesting);
  List items;
  List keys;
  if (json.is_array()) {
    items.reserve(json.get_array().size());
    for (const auto& item : json.get_array()) items.push_back(from_json(item, from_user, nesting));
    return {Kind::list, std::move(items)};
  }
  for (const auto& member : json.get_object()) {
    keys.emplace_back(String(member.key(), from_user));
    items.push_back(from_json(member.value(), from_user, nesting));
  }
  return {Kind::dict, std::move(items), std::move(keys)};
}

// Some templates build control tokens from the role.
void trust_roles(const Value& messages) {
  if (!messages.is(Kind::list)) return;
  const Value key = "role";
  const List known = {"system", "developer", "user", "assistant", "tool"};
  for (const Value& message : messages.object->items) {
    const Value* role = message.is(Kind::dict) ? message.object->find(key) : nullptr;
    for (const Value& name : known) {
      if (role != nullptr && equal(*role, name)) message.object->set(key, name);
    }
  }
}

Value read_input(std::string_view name, const boost::json::value& json, bool from_user) {
  Value value = from_json(json, from_user);
  if (name == "messages") trust_roles(value);
  return value;
}

Error with_line(const Error& error, int line) {
  return error.at(line > 0 ? fmt::format("chat template, line {}", line) : "chat template's input");
}

}  // namespace
}  // namespace jinja

struct ChatTemplate::Parsed {
  jinja::String source;
  jinja::Node root;
  std::set<std::string_view> inputs;
};

ChatTemplate::ChatTemplate(std::string_view source) {
  int line = 1;
  try {
    auto parsed = std::make_shared<Parsed>();
    parsed->source = jinja::clean_source(source, line);
    parsed->root = jinja::parse(parsed->source, line);
    parsed->inputs = jinja::resolve_scopes(parsed->root, line);
    parsed_ = std::move(parsed);
  } catch (const Error& error) {
    throw jinja::with_line(error, line);
  }
}

MarkedText ChatTemplate::render(const boost::json::object& request,
                                const boost::json::object& trusted) const {
  const jinja::Budget budget;
  int line = 0;
  try {
    jinja::Variables inputs = {
        {"tools", nullptr}, {"documents", nullptr}, {"add_generation_prompt", false}};
    for (const std::string_view name : parsed_->inputs) {
      const boost::json::value* ours = trusted.if_contains(name);
      if (const auto* given = ours != nullptr ? ours : request.if_contains(name))
        inputs[name] = jinja::read_input(name, *given, ours == nullptr);
    }
    const jinja::String prompt = jinja::interpret(parsed_->root, std::move(inputs), line);
    MarkedText marked = {std::string(prompt.view()), std::vector<bool>(prompt.size())};
    for (std::size_t i = 0; i < prompt.size(); ++i) marked.from_user[i] = prompt.from_user(i);
    return marked;
  } catch (const jinja::Raised&) {
    throw;
  } catch (const Error& error) {
    throw jinja::with_line(error, line);
  }
}

bool ChatTemplate::reads(std::string_view variable) const {
  return parsed_->inputs.contains(variable);
}

}  // namespace stagepipe
