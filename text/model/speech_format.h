#pragma once

#include <optional>
#include <string>

#include "stagepipe/generation.h"
#include "text/model/config_files.h"
#include "text/tokenizer/tokenizer.h"

namespace stagepipe {

// What Whisper's decoder starts with, and which tokens it may write.
class SpeechFormat {
 public:
  // Nothing unless the tokenizer is Whisper's.
  [[nodiscard]] static std::optional<SpeechFormat> read(ConfigFiles& files,
                                                        const Tokenizer& tokenizer);

  // For a code such as "en" or "pt-BR". Throws `invalid`.
  [[nodiscard]] Token language_named(const std::string& code) const;
  // A model for English alone has none to choose.
  [[nodiscard]] bool has_languages() const { return has_languages_; }

  // Without a language, the first new token is the one that the model hears. `hint` is a user's
  // text that the speech follows. The generation must not outlive this.
  [[nodiscard]] Generation generation(std::optional<Token> language, const std::string& hint,
                                      std::size_t max_context) const;
  [[nodiscard]] std::string text_of(Tokens tokens) const;

 private:
  class Filter;

  SpeechFormat(ConfigFiles& files, const Tokenizer& tokenizer);
  [[nodiscard]] Token special(const char* spelling) const;

  Tokenizer tokenizer_;
  Token start_ = special("<|startoftranscript|>");  // The languages follow it, up to the next.
  Token translate_ = special("<|translate|>");
  Token end_ = special("<|endoftext|>");
  bool has_languages_;
  Tokens settings_;  // They come after the language.
  // As TokenFilter::allowed gives them.
  std::string languages_;
  std::string first_words_;
  std::string words_;
};

}  // namespace stagepipe
