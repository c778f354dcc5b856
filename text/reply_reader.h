#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tool_call.h"

namespace stagepipe {

struct ReplyFormat {
  enum class Reasoning : std::uint8_t {
    none,
    tagged,  // The reply may start with <think>…</think>.
    begun,   // The prompt ended with <think>.
  };
  enum class Tools : std::uint8_t {
    none,
    hermes,  // <tool_call>{"name": …, "arguments": {…}}</tool_call>, any number, among text.
    llama,   // All of the reply is {"name": …, "parameters": {…}}, perhaps after <|python_tag|>.
  };

  Reasoning reasoning = Reasoning::none;
  Tools tools = Tools::none;
};

// Whether it is one of the tags that a reader must see, even where they are control tokens.
[[nodiscard]] bool is_reply_tag(std::string_view text);

// The format that a chat template teaches. Tools count only if `prompt` explains how to call them.
[[nodiscard]] ReplyFormat guess_reply_format(std::string_view template_source,
                                             std::string_view prompt);

struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> tool_calls;  // Each comes whole.
};

// Tells apart the reasoning, content and tool calls of a reply as it arrives, in linear time. The
// deltas join to the same wherever the pieces were cut, and cut no character that the pieces do
// not. What is not a well-formed call is content. Only this white space is dropped: at the ends of
// the reasoning and around its tags, before a call, and after the last call if nothing follows.
class ReplyReader {
 public:
  explicit ReplyReader(ReplyFormat format);

  [[nodiscard]] ReplyDelta read(std::string_view piece);
  // What was held back. Call it once, last.
  [[nodiscard]] ReplyDelta finish();

 private:
  enum class State : std::uint8_t {
    before_reasoning,
    reasoning,
    before_content,
    content,
    call,
    after_call,  // Its object is complete.
  };

  void take(char byte);
  void take_before_reasoning(char byte);
  void take_before_content(char byte);
  void take_in_call(char byte);
  void take_after_call(char byte);
  // Passes text on to `out` until `tag` comes, and returns whether it has.
  bool pass_until(std::string_view tag, char byte, std::string& out);
  // Adds `byte` to `tag_` if that goes on to spell `tag`.
  bool continues(std::string_view tag, char byte);
  // Goes to `state`, and reads there what had seemed to begin a tag.
  void reread_in(State state);
  bool end_call();
  void abandon_call();

  ReplyFormat format_;
  State state_ = State::before_content;
  ReplyDelta delta_;
  std::string held_;  // White space, and a call's opening tag, until it is clear what follows.
  std::string tag_;   // What may be the start of a tag.
  bool drops_space_ = false;
  ToolCallScanner scanner_;
  std::string after_call_;  // White space.
  std::size_t calls_ = 0;
  bool ends_in_call_ = false;
};

}  // namespace stagepipe
