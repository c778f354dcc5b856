#pragma once

#include "text/model/config_files.h"
#include "text/tokenizer/tokenizer.h"

namespace stagepipe {

enum class Pooling : std::uint8_t { mean, cls, last };

// What a folder says of making vectors or scores from texts, as sentence-transformers reads it.
struct EncoderSettings {
  explicit EncoderSettings(ConfigFiles& files);

  // These throw `invalid`, with both numbers, if there are more tokens than positions. Below that,
  // a single text is cut to `kept_tokens`, and a pair must fit them.
  [[nodiscard]] Encoding encode(const Tokenizer& tokenizer, std::string_view text) const;
  [[nodiscard]] Encoding encode_pair(const Tokenizer& tokenizer, std::string_view query,
                                     std::string_view document) const;
  // Tokens go in as they are. It throws for ones that cannot be this tokenizer's.
  [[nodiscard]] Encoding take(const Tokenizer& tokenizer, std::vector<Token> tokens) const;

  std::optional<Pooling> pooling;
  std::string other_pooling;  // A way that is not ours, by name.
  std::string other_module;   // Likewise, a step after it.
  bool normalizes = true;
  bool squashes_scores = true;  // With a sigmoid.
  bool lowers_case = false;
  std::string prompt;  // Goes before each text.
  std::optional<std::size_t> kept_tokens;
  std::size_t positions = 0;
};

}  // namespace stagepipe
