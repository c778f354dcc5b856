#include "server/openai/completions.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "engine/parts.h"
#include "server/openai/choice.h"

namespace stagepipe {
namespace {

// Once its generations have started, only the engine's thread for replies touches it.
class Completions {
 public:
  Completions(const Engine& engine, CompletionRequest request, const std::stop_token& cancel)
      : request_(std::move(request)), on_cancel_(cancel, [this] { over_.request_stop(); }) {
    const char* chat_object = request_.streams ? "chat.completion.chunk" : "chat.completion";
    head_ = fmt::format(R"("id":"{}cmpl-{}","object":"{}","created":{},"model":{})",
                        request_.is_chat ? "chat" : "", random_id(24),
                        request_.is_chat ? chat_object : "text_completion", std::time(nullptr),
                        json_string(engine.name()));
    for (const Tokens& prompt : request_.prompts) prompt_tokens_ += prompt.size();
    while (choices_.size() < cached_tokens_.size() * request_.choice_count)
      choices_.emplace_back(engine.parts().text().tokenizer, request_, choices_.size());
  }

  [[nodiscard]] std::vector<Generation> generations(const Grammars::MakeFilter& make_filter) const {
    std::vector<Generation> all(choices_.size(), request_.generation);
    for (const auto [index, generation] : std::views::enumerate(all)) {
      generation.tokens = request_.prompts[index / request_.choice_count];
      // Neighbouring seeds must not give each other's choices.
      if (generation.sampling.seed)
        *generation.sampling.seed += index % request_.choice_count * 0x9E3779B97F4A7C15;
      if (generation.filter) generation.filter = generation.filter->copy();
      // In place of a model's own rules: JSON has to repeat itself, and to end when it is whole.
      if (make_filter) generation.filter = make_filter();
    }
    return all;
  }

  [[nodiscard]] std::stop_token answer_with(Respond respond) {
    respond_ = std::move(respond);
    return over_.get_token();
  }

  // Whether that choice goes on.
  bool take(std::size_t index, const std::expected<NewToken, Error>& event) {
    if (has_failed_) return false;
    try {
      if (!event) throw Error(event.error());
      add(index, *event);
      return !choices_[index].has_finished();
    } catch (const std::exception& exception) {
      has_failed_ = true;
      over_.request_stop();
      stream_ ? stream_->push(server_sent_event(openai_error_json(exception)), true,
                              to_error(exception))
              : respond_(openai_error_reply(exception));
      return false;
    }
  }

 private:
  void add(std::size_t index, const NewToken& token) {
    Choice& choice = choices_[index];
    choice.add(token);
    ++new_tokens_;
    if (index % request_.choice_count == 0)
      cached_tokens_[index / request_.choice_count] = token.cached_tokens;
    if (choice.has_finished()) ++finished_count_;
    const bool is_last = finished_count_ == choices_.size();
    if (request_.streams) return stream(choice, is_last);
    if (!is_last) return;
    std::vector<std::string> all;
    all.reserve(choices_.size());
    for (Choice& each : choices_) all.push_back(each.take_whole());
    respond_(json_reply(reply_json(fmt::to_string(fmt::join(all, ",")), usage())));
  }

  // It begins with the first token, so that an earlier error has its own status.
  void stream(Choice& choice, bool is_last) {
    std::string events;
    for (const std::string& chunk : choice.take_chunks())
      events += server_sent_event(reply_json(chunk, request_.streams_usage ? "null" : ""));
    if (is_last && request_.streams_usage) events += server_sent_event(reply_json("", usage()));
    if (is_last) events += server_sent_event("[DONE]");
    if (!stream_) respond_(event_stream_reply(stream_ = std::make_shared<BodyStream>()));
    stream_->push(events, is_last);
  }

  [[nodiscard]] std::string reply_json(std::string_view choices, std::string_view usage) const {
    return fmt::format(R"({{{},"choices":[{}]{}{}}})", head_, choices,
                       usage.empty() ? "" : R"(,"usage":)", usage);
  }

  [[nodiscard]] std::string usage() const {
    return fmt::format(
        R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}})",
        prompt_tokens_, new_tokens_, prompt_tokens_ + new_tokens_,
        std::ranges::fold_left(cached_tokens_, 0UZ, std::plus()));
  }

  CompletionRequest request_;
  std::stop_source over_;
  std::stop_callback<std::function<void()>> on_cancel_;
  std::string head_;
  std::vector<Choice> choices_;
  Respond respond_;
  std::shared_ptr<BodyStream> stream_;
  bool has_failed_ = false;
  std::size_t finished_count_ = 0;
  std::size_t prompt_tokens_ = 0;
  std::size_t new_tokens_ = 0;
  std::vector<std::size_t> cached_tokens_ = std::vector<std::size_t>(request_.prompts.size());
};

}  // namespace

void start_completions(Engine& engine, CompletionRequest request,
                       const Grammars::MakeFilter& make_filter, Call call, Respond& respond) {
  call.priority = request.priority;
  call.executor = nullptr;
  const auto completions = std::make_shared<Completions>(engine, std::move(request), call.cancel);
  std::vector<Generation> generations = completions->generations(make_filter);
  for (const Generation& generation : generations) engine.parts().pipeline.check(generation);
  call.cancel = completions->answer_with(std::move(respond));
  for (std::size_t index = 0; index < generations.size(); ++index) {
    engine.generate(std::move(generations[index]), call, [completions, index](const auto& event) {
      return completions->take(index, event);
    });
  }
}

}  // namespace stagepipe
