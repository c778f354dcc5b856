#include "server/openai/choice.h"

#include <random>

#include <fmt/ranges.h>

#include "base/json.h"

namespace stagepipe {
namespace {

void add_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

}  // namespace

Choice::Choice(const Tokenizer& tokenizer, const CompletionRequest& request, std::size_t index)
    : tokenizer_(&tokenizer),
      request_(&request),
      index_(index),
      text_(tokenizer,
            request.is_chat || request.has_encoder ? std::span<const Token>()
                                                   : request.prompts[index / request.choice_count],
            request.stops, request.form.format) {
  if (!request.echoes.empty()) delta_.content = request.echoes[index / request.choice_count];
}

void Choice::add(const NewToken& token) {
  if (token.finish != Finish::stop) {
    if (!token.logprobs.empty()) note_logprobs(token.logprobs);
    append(delta_, text_.add(token.token));
  }
  const bool is_last = token.finish != Finish::not_yet || text_.has_stopped();
  if (is_last) append(delta_, text_.finish());
  has_called_ = has_called_ || !delta_.tool_calls.empty();
  if (!is_last) return;
  finish_reason_ = has_called_ ? "tool_calls" : "stop";
  if (token.finish == Finish::length && !text_.has_stopped()) finish_reason_ = "length";
}

void Choice::note_logprobs(const std::vector<Logprob>& logprobs) {
  const auto bytes_of = [&](const Logprob& each) {
    return tokenizer_->has(each.token) ? tokenizer_->bytes_of(each.token) : "";
  };
  const auto value_of = [](const Logprob& each) { return std::max(-9999.0F, each.value); };
  const auto members_of = [&](const Logprob& each) {
    const std::string bytes = bytes_of(each);
    if (!request_->is_chat) return fmt::format("{}:{}", json_string(bytes), value_of(each));
    return fmt::format(R"("token":{},"logprob":{},"bytes":{})", json_string(bytes), value_of(each),
                       std::vector<unsigned char>(bytes.begin(), bytes.end()));
  };
  std::string top;
  for (const Logprob& each : std::span(logprobs).subspan(1))
    add_item(top, request_->is_chat ? "{" + members_of(each) + "}" : members_of(each));
  const Logprob& own = logprobs.front();
  if (request_->is_chat)
    return add_item(logprobs_[0],
                    fmt::format(R"({{{},"top_logprobs":[{}]}})", members_of(own), top));
  add_item(logprobs_[0], json_string(bytes_of(own)));
  add_item(logprobs_[1], fmt::to_string(value_of(own)));
  add_item(logprobs_[2], "{" + top + "}");
  add_item(logprobs_[3], fmt::to_string(characters_));
  characters_ +=
      std::ranges::count_if(bytes_of(own), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string Choice::take_logprobs() {
  if (!request_->generation.top_logprobs) return "null";
  const auto [first, values, tops, offsets] = std::exchange(logprobs_, {});
  if (request_->is_chat) return fmt::format(R"({{"content":[{}],"refusal":null}})", first);
  return fmt::format(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})", first,
      values, tops, offsets);
}

std::string Choice::take_message() {
  const ReplyDelta delta = std::exchange(delta_, {});
  if (!request_->is_chat) return R"("text":)" + json_string(delta.content);
  std::string members = request_->streams ? "" : R"("role":"assistant","refusal":null)";
  if (!delta.reasoning.empty())
    add_item(members, R"("reasoning_content":)" + json_string(delta.reasoning));
  if (!delta.content.empty() || !request_->streams) {
    add_item(members,
             R"("content":)" +
                 (delta.content.empty() && has_called_ ? "null" : json_string(delta.content)));
  }
  std::string calls;
  for (const ToolCall& call : delta.tool_calls) {
    // Mistral's templates take back only ids of nine characters.
    add_item(
        calls,
        fmt::format(R"({{{}"id":"{}","type":"function","function":{{"name":{},"arguments":{}}}}})",
                    request_->streams ? fmt::format(R"("index":{},)", call.index) : "",
                    random_id(9), json_string(call.name), json_string(call.arguments)));
  }
  if (!calls.empty()) add_item(members, fmt::format(R"("tool_calls":[{}])", calls));
  return fmt::format(R"("{}":{{{}}})", request_->streams ? "delta" : "message", members);
}

std::string Choice::json_with(std::string_view body, std::string_view logprobs,
                              bool is_last) const {
  return fmt::format(R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", index_, body,
                     logprobs, is_last ? json_string(finish_reason_) : "null");
}

std::vector<std::string> Choice::take_chunks() {
  const bool is_chat = request_->is_chat;
  std::vector<std::string> chunks;
  if (is_chat && !std::exchange(has_sent_role_, true))
    chunks.push_back(json_with(R"("delta":{"role":"assistant","content":""})", "null", false));
  if (!delta_.content.empty() || !delta_.reasoning.empty() || !delta_.tool_calls.empty() ||
      !logprobs_[0].empty())
    chunks.push_back(json_with(take_message(), take_logprobs(), false));
  if (has_finished()) chunks.push_back(json_with(take_message(), "null", true));
  return chunks;
}

std::string Choice::take_whole() { return json_with(take_message(), take_logprobs(), true); }

std::string random_id(std::size_t length) {
  constexpr std::string_view alphabet =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  thread_local std::mt19937_64 random(std::random_device{}());
  std::string id(length, ' ');
  for (char& letter : id) letter = alphabet[random() % alphabet.size()];
  return id;
}

}  // namespace stagepipe
