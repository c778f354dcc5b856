#pragma once

#include <expected>

#include "base/error.h"
#include "stagepipe/generation.h"
#include "text/grammar/grammars.h"
#include "text/model/answer_rules.h"
#include "text/model/chat_format.h"
#include "text/model/encoder_settings.h"
#include "text/model/speech_format.h"

namespace stagepipe {

// All that the files beside a model say of text. Thread-safe.
struct TextModel {
  // Throws if there is no tokenizer, or a file cannot be read. A template's fault is only `chat`'s.
  explicit TextModel(ConfigFiles files);

  Tokenizer tokenizer;
  Tokens end_tokens;
  AnswerRules answer_rules;  // For an encoder-decoder.
  Sampling default_sampling;
  std::expected<ChatFormat, Error> chat;
  EncoderSettings encoder;
  std::optional<SpeechFormat> speech;
  std::optional<Grammars> grammars;  // If it has end tokens.
};

}  // namespace stagepipe
