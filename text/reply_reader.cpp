#include "text/reply_reader.h"

#include <utility>

namespace stagepipe {
namespace {

constexpr std::string_view think_tag = "<think>";
constexpr std::string_view think_end_tag = "</think>";
constexpr std::string_view call_tag = "<tool_call>";
constexpr std::string_view call_end_tag = "</tool_call>";
constexpr std::string_view python_tag = "<|python_tag|>";
constexpr std::string_view reply_spaces = " \t\r\n";

}  // namespace

bool is_reply_tag(std::string_view text) {
  return text == think_tag || text == think_end_tag || text == call_tag || text == call_end_tag;
}

ReplyFormat guess_reply_format(std::string_view template_source, std::string_view prompt) {
  ReplyFormat format;
  const std::string_view trimmed = prompt.substr(0, prompt.find_last_not_of(reply_spaces) + 1);
  // A template turns reasoning off by closing it.
  if ((template_source.contains(think_tag) || template_source.contains(think_end_tag)) &&
      !trimmed.ends_with(think_end_tag)) {
    format.reasoning = trimmed.ends_with(think_tag) ? ReplyFormat::Reasoning::begun
                                                    : ReplyFormat::Reasoning::tagged;
  }
  // Other families put XML between the same tags.
  const bool is_xml =
      template_source.contains("<function=") || template_source.contains("<arg_key");
  if (template_source.contains(call_tag) && !is_xml && prompt.contains(call_tag) &&
      prompt.contains(R"("arguments")")) {
    format.tools = ReplyFormat::Tools::hermes;
  } else if (constexpr std::string_view lesson = R"({"name": function name, "parameters": )";
             template_source.contains(lesson) && prompt.contains(lesson)) {
    format.tools = ReplyFormat::Tools::llama;
  }
  return format;
}

ReplyReader::ReplyReader(ReplyFormat format)
    : format_(format), drops_space_(format.reasoning == ReplyFormat::Reasoning::begun) {
  if (format.reasoning == ReplyFormat::Reasoning::tagged) state_ = State::before_reasoning;
  if (format.reasoning == ReplyFormat::Reasoning::begun) state_ = State::reasoning;
}

ReplyDelta ReplyReader::read(std::string_view piece) {
  for (const char byte : piece) take(byte);
  return std::exchange(delta_, {});
}

ReplyDelta ReplyReader::finish() {
  if (state_ == State::call || state_ == State::after_call) {
    const bool is_whole = state_ == State::after_call && format_.tools == ReplyFormat::Tools::llama;
    if (!is_whole || !end_call()) abandon_call();
  }
  const bool in_reasoning = state_ == State::reasoning;
  if (!tag_.empty() || (!in_reasoning && !ends_in_call_))
    (in_reasoning ? delta_.reasoning : delta_.content) += held_ + tag_;
  return std::exchange(delta_, {});
}

void ReplyReader::take(char byte) {
  if (drops_space_ && reply_spaces.contains(byte)) return;
  drops_space_ = false;
  switch (state_) {
    case State::before_reasoning:
      return take_before_reasoning(byte);
    case State::reasoning:
      if (!pass_until(think_end_tag, byte, delta_.reasoning)) return;
      held_.clear();
      drops_space_ = true;
      state_ = State::before_content;
      return;
    case State::before_content:
      return take_before_content(byte);
    case State::content:
      if (format_.tools != ReplyFormat::Tools::hermes) return delta_.content.push_back(byte);
      if (!pass_until(call_tag, byte, delta_.content)) return;
      held_ += call_tag;
      state_ = State::call;
      return;
    case State::call:
      return take_in_call(byte);
    case State::after_call:
      return take_after_call(byte);
  }
}

void ReplyReader::take_before_reasoning(char byte) {
  if (tag_.empty() && reply_spaces.contains(byte)) return held_.push_back(byte);
  if (!continues(think_tag, byte)) {
    reread_in(State::before_content);
    take(byte);
  } else if (tag_ == think_tag) {
    held_.clear();
    tag_.clear();
    drops_space_ = true;
    state_ = State::reasoning;
  }
}

void ReplyReader::take_before_content(char byte) {
  if (format_.tools == ReplyFormat::Tools::llama) {
    if (continues(python_tag, byte) && tag_ != python_tag) return;
    if (tag_.empty() && reply_spaces.contains(byte)) return held_.push_back(byte);
    if (tag_ == python_tag || (tag_.empty() && scanner_.take(byte))) {
      held_ += std::exchange(tag_, {});
      state_ = State::call;
      return;
    }
  }
  if (format_.tools != ReplyFormat::Tools::hermes) delta_.content += std::exchange(held_, {});
  reread_in(State::content);
  take(byte);
}

void ReplyReader::take_in_call(char byte) {
  if (scanner_.text().empty() && reply_spaces.contains(byte)) return held_.push_back(byte);
  if (!scanner_.take(byte)) {
    abandon_call();
    take(byte);
  } else if (scanner_.is_complete()) {
    state_ = State::after_call;
  }
}

void ReplyReader::take_after_call(char byte) {
  if (tag_.empty() && reply_spaces.contains(byte)) return after_call_.push_back(byte);
  if (format_.tools != ReplyFormat::Tools::hermes || !continues(call_end_tag, byte)) {
    abandon_call();
    take(byte);
  } else if (tag_ == call_end_tag && !end_call()) {
    abandon_call();
  }
}

bool ReplyReader::pass_until(std::string_view tag, char byte, std::string& out) {
  const auto release = [&] {
    out += std::exchange(held_, {});
    out += std::exchange(tag_, {});
    ends_in_call_ = false;
  };
  // A tag has only one '<', so no other can begin within it.
  if (!tag_.empty() && tag[tag_.size()] != byte) release();
  if (continues(tag, byte)) {
    if (tag_ != tag) return false;
    tag_.clear();
    return true;
  }
  held_ += byte;
  if (!reply_spaces.contains(byte)) release();
  return false;
}

bool ReplyReader::continues(std::string_view tag, char byte) {
  if (tag[tag_.size()] != byte) return false;
  tag_ += byte;
  return true;
}

void ReplyReader::reread_in(State state) {
  state_ = state;
  for (const char byte : std::exchange(tag_, {})) take(byte);
}

bool ReplyReader::end_call() {
  std::optional<ToolCall> call = scanner_.call(format_.tools == ReplyFormat::Tools::llama);
  if (!call) return false;
  call->index = calls_++;
  delta_.tool_calls.push_back(*std::move(call));
  held_ = tag_ = after_call_ = "";
  scanner_ = {};
  ends_in_call_ = true;
  state_ = State::content;
  return true;
}

void ReplyReader::abandon_call() {
  delta_.content += std::exchange(held_, {});
  delta_.content += std::exchange(scanner_, {}).text();
  delta_.content += std::exchange(after_call_, {});
  ends_in_call_ = false;
  reread_in(State::content);
}

}  // namespace stagepipe
