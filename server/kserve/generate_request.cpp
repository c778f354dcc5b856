#include "server/kserve/generate_request.h"

#include <fmt/ranges.h>
#include <simdjson.h>

#include "base/error.h"
#include "base/json.h"
#include "base/printable.h"
#include "engine/parts.h"
#include "server/kserve/json_body.h"

namespace stagepipe {
namespace {

namespace dom = simdjson::dom;

// 3.0 counts as a whole number.
template <class Number>
Number read_number(dom::element value, std::string_view key, Number lowest, Number highest) {
  Number number{};
  double real = 0;
  bool is_read = value.get(number) == simdjson::SUCCESS;
  if (!is_read && value.get(real) == simdjson::SUCCESS && real >= 0 && real < 0x1p53 &&
      real == std::trunc(real)) {
    number = static_cast<Number>(real);
    is_read = true;
  }
  if (is_read && number >= lowest && number <= highest) return number;
  fail(ErrorKind::invalid, "{} must be a {} from {} to {}", key,
       std::is_integral_v<Number> ? "whole number" : "number", lowest, highest);
}

// A tokenizer's batch of one is taken too.
Tokens read_tokens(dom::element value, std::string_view key) {
  if (!value.is_array()) fail(ErrorKind::invalid, "{} must be an array of token numbers", key);
  dom::array array = value.get_array().value();
  if (array.size() == 1 && array.at(0).is_array()) array = array.at(0).get_array().value();
  Tokens tokens;
  for (const dom::element token : array) {
    try {
      tokens.push_back(
          read_number<std::int64_t>(token, "", 0, std::numeric_limits<std::int32_t>::max()));
    } catch (const Error& error) {
      fail(error.kind(), "{}[{}]{}", key, tokens.size(), error.what());
    }
  }
  return tokens;
}

// Triton's clients put all but the input in `parameters`.
void read_fields(dom::object fields, bool is_outermost, GenerateRequest& request) {
  constexpr std::uint64_t largest = std::numeric_limits<std::uint32_t>::max();
  constexpr std::uint64_t any = std::numeric_limits<std::uint64_t>::max();
  Generation& prompt = request.generation;
  Sampling& sampling = prompt.sampling;
  for (const auto [key, value] : fields) {
    if (value.is_null() || key == "id") continue;
    if (key == "input_ids") {
      prompt.tokens = read_tokens(value, key);
    } else if (key == "text_input") {
      if (!value.is_string()) fail(ErrorKind::invalid, "text_input must be a string");
      request.text = value.get_string().value();
    } else if (key == "stream" && value.is_bool()) {
      continue;  // Triton's clients send it, and the route decides.
    } else if (key == "stop_token_ids") {
      prompt.stop_tokens = read_tokens(value, key);
      if (prompt.stop_tokens.size() > 1024)
        fail(ErrorKind::invalid, "stop_token_ids may have 1024 tokens at most");
    } else if (key == "max_tokens") {
      prompt.max_tokens = read_number<std::uint64_t>(value, key, 1, largest);
    } else if (key == "temperature") {
      sampling.temperature = read_number(value, key, 0.0, 1e6);
    } else if (key == "top_k") {
      sampling.top_k =
          static_cast<std::uint32_t>(read_number<std::uint64_t>(value, key, 0, largest));
    } else if (key == "top_p") {
      sampling.top_p = read_number(value, key, 0.0, 1.0);
    } else if (key == "seed") {
      sampling.seed = read_number<std::uint64_t>(value, key, 0, any);
    } else if (key == "priority") {
      request.priority = read_number<std::uint64_t>(value, key, 0, any);
    } else if (key == "timeout") {
      request.timeout_microseconds = read_number<std::uint64_t>(value, key, 0, any);
    } else if (key == "cache_salt") {
      if (!value.is_string()) fail(ErrorKind::invalid, "cache_salt must be a string");
      prompt.cache_salt = value.get_string().value();
    } else if (key == "parameters" && is_outermost && value.is_object()) {
      read_fields(value.get_object().value(), false, request);
    } else {
      fail(ErrorKind::invalid,
           "{} is unknown; the fields are input_ids or text_input, max_tokens, temperature, top_k, "
           "top_p, seed, "
           "stop_token_ids, priority, timeout and cache_salt",
           quote(key));
    }
  }
}

}  // namespace

GenerateRequest decode_generate_request(const Buffer& body) {
  GenerateRequest request;
  dom::parser parser;
  read_fields(parse_object(parser, body), true, request);
  if (request.text && !request.generation.tokens.empty())
    fail(ErrorKind::invalid, "give either text_input or input_ids");
  return request;
}

TokenAnswer::TokenAnswer(const Engine& engine, GenerateRequest& request, Call& call) {
  call.priority = request.priority;
  call.timeout_microseconds = request.timeout_microseconds;
  if (!request.text) return;
  const TextModel& model = engine.parts().text();
  Generation& generation = request.generation;
  generation.tokens = model.tokenizer.encode(*request.text).tokens;
  generation.stop_tokens.append_range(model.end_tokens);
  const bool has_encoder = engine.parts().pipeline.workload().decoding.decoder.encoder.has_value();
  if (has_encoder) model.answer_rules.apply_to(generation);
  text_.emplace(model.tokenizer, has_encoder ? Tokens() : generation.tokens);
}

void TokenAnswer::add(const NewToken& token) {
  tokens_.push_back(token.token);
  if (text_ && token.finish != Finish::stop) unsent_text_ += text_->add(token.token).content;
  if (text_ && token.finish != Finish::not_yet) unsent_text_ += text_->finish().content;
}

TokenAnswer::Part TokenAnswer::take() {
  return {std::exchange(tokens_, {}),
          text_ ? std::optional(std::exchange(unsent_text_, {})) : std::nullopt};
}

std::string encode_tokens(const TokenAnswer::Part& part, Finish finish) {
  const auto& [tokens, text] = part;
  constexpr std::array reasons{"", R"(,"finish_reason":"length")", R"(,"finish_reason":"stop")"};
  return fmt::format(R"({{"output_ids":[{}]{}{}}})", fmt::join(tokens, ","),
                     text ? R"(,"text_output":)" + json_string(*text) : "",
                     reasons.at(std::to_underlying(finish)));
}

}  // namespace stagepipe
