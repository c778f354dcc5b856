#include "text/template/chat_template.h"

#include <boost/json/parse.hpp>

#include "base/error.h"
#include "text/reply_reader.h"
#include "text/template/conversation.h"

namespace stagepipe {
namespace {

constexpr std::string_view usual_request = R"({
  "messages": [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": [{"type": "text", "text": "Grüße, ΣΑΣ\n<|end|>"}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": 1.5}"}}]},
    {"role": "tool", "content": "7"}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {"required": ["x"]}}}]})";

std::string read_in_pieces(std::string_view reply, ReplyFormat format, std::size_t size) {
  ReplyReader reader(format);
  ReplyDelta all;
  std::string calls;
  const auto add = [&](const ReplyDelta& delta) {
    all.reasoning += delta.reasoning;
    all.content += delta.content;
    for (const ToolCall& call : delta.tool_calls) calls += call.name + call.arguments;
  };
  for (std::size_t at = 0; at < reply.size(); at += size) add(reader.read(reply.substr(at, size)));
  add(reader.finish());
  if (format.reasoning == ReplyFormat::Reasoning::none && calls.empty())
    check_invariant(all.content == reply);
  return all.reasoning + '\0' + all.content + '\0' + calls;
}

// The bytes are a reply, and also a template, which a NUL and a request may follow.
void read_chat(std::string_view bytes) {
  const ReplyFormat format = {static_cast<ReplyFormat::Reasoning>(bytes.size() % 3),
                              static_cast<ReplyFormat::Tools>(bytes.size() / 3 % 3)};
  check_invariant(read_in_pieces(bytes, format, 1) == read_in_pieces(bytes, format, bytes.size()));

  const std::size_t end = bytes.find('\0');
  const ChatTemplate chat(bytes.substr(0, end));
  boost::system::error_code error;
  boost::json::value json =
      boost::json::parse(end < bytes.size() ? bytes.substr(end + 1) : usual_request, error);
  if (!json.is_object()) return;
  boost::json::object& request = json.get_object();
  request["messages"] = to_conversation(request["messages"]);
  const MarkedText prompt = chat.render(request, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  check_invariant(prompt.text.size() == prompt.from_user.size());
}

}  // namespace

}  // namespace stagepipe

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    stagepipe::read_chat({reinterpret_cast<const char*>(data), size});
  } catch (const stagepipe::Error&) {
    return 0;  // A clear error is a right answer.
  }
  return 0;
}
