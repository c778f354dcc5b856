#include "coordinator/generation/prompt_check.h"

#include <ranges>

#include "base/error.h"

namespace stagepipe {
namespace {

void check_tokens(const Tokens& tokens, const char* name, std::int64_t vocabulary) {
  for (const auto [index, token] : std::views::enumerate(tokens)) {
    if (token < 0 || (vocabulary > 0 && token >= vocabulary))
      fail(ErrorKind::invalid, "{}[{}] is {}, and the model knows only tokens 0 to {}", name, index,
           token, vocabulary - 1);
  }
}

void check_room(const Tokens& tokens, const char* name, std::size_t max_context) {
  if (tokens.size() < max_context) return;
  fail(ErrorKind::invalid,
       "{} has {} tokens, which leaves no room in a context of {}; send fewer, or raise "
       "--max-context",
       name, tokens.size(), max_context);
}

void check_features(const Generation& generation, const Shape& shape) {
  const Value& features = generation.features;
  if (!generation.tokens.empty() || features.type == DataType::undefined) {
    fail(ErrorKind::invalid,
         "this model takes audio, and not tokens or text; send it to /v1/audio/transcriptions");
  }
  if (features.type != DataType::fp32 || features.shape != shape)
    fail(ErrorKind::invalid, "input_features must be FP32 {}", format_shape(shape));
  check_bytes(features);
}

}  // namespace

void check_prompt(const Generation& generation, const Decoder& decoder, std::size_t max_context) {
  if (!decoder.encoder && !generation.start_tokens.empty())
    fail(ErrorKind::invalid,
         "start_tokens are for an encoder-decoder, and this model has no encoder");
  check_room(generation.start_tokens, "the decoder's prompt", max_context);
  check_tokens(generation.start_tokens, "start_tokens", decoder.vocabulary);
  if (decoder.encoder && decoder.encoder->takes_features())
    return check_features(generation, decoder.encoder->feature_shape);
  if (generation.features.type != DataType::undefined)
    fail(ErrorKind::invalid, "this model takes tokens, and not audio");
  if (generation.tokens.empty()) fail(ErrorKind::invalid, "input_ids needs at least one token");
  if (!decoder.encoder) check_room(generation.tokens, "input_ids", max_context);
  if (generation.tokens.size() > max_context) {
    fail(ErrorKind::invalid,
         "input_ids has {} tokens, and the encoder takes {}; send fewer, or raise --max-context",
         generation.tokens.size(), max_context);
  }
  check_tokens(generation.tokens, "input_ids", decoder.vocabulary);
}

}  // namespace stagepipe
