#include "text/model/chat_format.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"

namespace stagepipe {
namespace {

constexpr const char* tokenizer_config = "tokenizer_config.json";

std::optional<std::string> named_template(ConfigFiles& files, std::string_view name) {
  const boost::json::array* all = files.find(tokenizer_config, "/chat_template").if_array();
  for (std::size_t index = 0; all != nullptr && index < all->size(); ++index) {
    if (files.text(tokenizer_config, fmt::format("/chat_template/{}/name", index)) == name)
      return files.text(tokenizer_config, fmt::format("/chat_template/{}/template", index));
  }
  return std::nullopt;
}

std::string usual_template(ConfigFiles& files) {
  std::optional<std::string> source =
      files.contents("chat_template.jinja")
          .or_else([&] { return named_template(files, "default"); })
          .or_else([&] { return files.text(tokenizer_config, "/chat_template"); })
          .or_else([&] { return files.text("chat_template.json", "/chat_template"); });
  if (source) return *std::move(source);
  fail(ErrorKind::invalid,
       "the model has no chat template; give one with --chat-template, or use /v1/completions");
}

// Many templates drop a message whose role they do not know.
void check_roles(const boost::json::array& messages, std::string_view source) {
  std::set<std::string_view> known{"system", "user", "assistant", "tool"};
  for (const auto& [index, message] : std::views::enumerate(messages)) {
    const std::string_view role = message.at("role").as_string();
    if (!known.insert(role).second || source.contains(fmt::format("'{}'", role)) ||
        source.contains(fmt::format("\"{}\"", role)))
      continue;
    fail(ErrorKind::invalid,
         "messages[{}].role must be system, developer, user, assistant, tool, or one that the chat "
         "template names",
         index);
  }
}

}  // namespace

ChatFormat::ChatFormat(ConfigFiles& files) : usual_{usual_template(files)} {
  if (const auto source = named_template(files, "tool_use");
      source && !files.contents("chat_template.jinja"))
    for_tools_.emplace(*source);
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    const std::string name = fmt::format("{}_token", role);
    if (const std::optional<std::string> token = files.special_token(name)) trusted_[name] = *token;
  }
}

ChatFormat::Prompt ChatFormat::render(const boost::json::object& variables) const {
  const bool has_tools = variables.contains("tools");
  const bool has_calls = std::ranges::any_of(
      variables.at("messages").as_array(),
      [](const auto& message) { return message.as_object().contains("tool_calls"); });
  const Template& chosen = (has_tools || has_calls) && for_tools_ ? *for_tools_ : usual_;
  if ((has_tools && !chosen.parsed.reads("tools")) ||
      (has_calls && !chosen.source.contains("tool_calls"))) {
    fail(ErrorKind::unsupported,
         "the model's chat template has no place for {}; start with a --chat-template that has",
         has_tools && !chosen.parsed.reads("tools") ? "tools" : "tool_calls in messages");
  }
  check_roles(variables.at("messages").as_array(), chosen.source);
  MarkedText text = chosen.parsed.render(variables, trusted_);
  const ReplyFormat reply = guess_reply_format(chosen.source, text.text);
  return {std::move(text), reply};
}

}  // namespace stagepipe
