// Answers each line of JSON on its input with one line, for test_templates.py and test_replies.py.

#include <iostream>
#include <string>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/error.h"
#include "text/reply_reader.h"
#include "text/template/chat_template.h"
#include "text/template/conversation.h"

namespace stagepipe {
namespace {

namespace json = boost::json;

// A user's bytes come back as the pairs of offsets between which they lie.
json::object render(const json::object& query) {
  const ChatTemplate chat(query.at("template").as_string());
  if (const json::value* variable = query.if_contains("reads"))
    return {{"reads", chat.reads(variable->as_string())}};
  if (!query.contains("request")) return {};
  json::object request = query.at("request").as_object();
  if (query.contains("openai")) request["messages"] = to_conversation(request["messages"]);
  const MarkedText prompt = chat.render(request, query.at("trusted").as_object());
  check_invariant(prompt.from_user.size() == prompt.text.size());
  json::array edges;
  for (std::size_t i = 0; i <= prompt.text.size(); ++i) {
    const bool marked = i < prompt.text.size() && prompt.from_user[i];
    if (marked != (edges.size() % 2 == 1)) edges.emplace_back(i);
  }
  return {{"text", prompt.text}, {"edges", edges}};
}

json::value describe(const ReplyDelta& delta) {
  json::array calls;
  for (const ToolCall& call : delta.tool_calls)
    calls.push_back(json::array{call.index, call.name, call.arguments});
  return {{"reasoning", delta.reasoning}, {"content", delta.content}, {"calls", calls}};
}

// `cuts` are offsets in bytes. Formats are the numbers of their enumerators.
json::object read_reply(const json::object& query) {
  ReplyReader reader({static_cast<ReplyFormat::Reasoning>(query.at("reasoning").as_int64()),
                      static_cast<ReplyFormat::Tools>(query.at("tools").as_int64())});
  const std::string_view reply = query.at("reply").as_string();
  json::array deltas;
  std::size_t start = 0;
  for (const json::value& cut : query.at("cuts").as_array()) {
    deltas.push_back(describe(reader.read(reply.substr(start, cut.as_int64() - start))));
    start = cut.as_int64();
  }
  deltas.push_back(describe(reader.read(reply.substr(start))));
  deltas.push_back(describe(reader.finish()));
  return {{"deltas", deltas}};
}

json::object answer(const json::object& query) {
  try {
    if (query.contains("reply")) return read_reply(query);
    if (query.contains("messages")) return {{"messages", to_conversation(query.at("messages"))}};
    if (!query.contains("prompt")) return render(query);
    const auto [reasoning, tools] =
        guess_reply_format(query.at("template").as_string(), query.at("prompt").as_string());
    return {{"reasoning", std::to_underlying(reasoning)}, {"tools", std::to_underlying(tools)}};
  } catch (const Error& error) {
    return {{"error", error.what()}, {"kind", std::to_underlying(error.kind())}};
  }
}

}  // namespace
}  // namespace stagepipe

// NOLINTNEXTLINE(bugprone-exception-escape): a malformed query should end the test.
int main() {
  std::ios::sync_with_stdio(false);
  boost::json::parse_options options;
  options.max_depth = 1000;
  options.numbers = boost::json::number_precision::precise;
  for (std::string line; std::getline(std::cin, line);) {
    const boost::json::value query = boost::json::parse(line, {}, options);
    std::cout << boost::json::serialize(stagepipe::answer(query.as_object())) << '\n' << std::flush;
  }
}
