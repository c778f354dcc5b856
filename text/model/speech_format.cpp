#include "text/model/speech_format.h"

#include <algorithm>
#include <ranges>

#include <boost/json/value_to.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"
#include "text/model/token_mask.h"

namespace stagepipe {
namespace {

std::string without_listed(std::string mask, ConfigFiles& files, const char* pointer) {
  const boost::json::value* list = &files.find("generation_config.json", pointer);
  if (list->is_null()) list = &files.find("config.json", pointer);
  if (const auto tokens = boost::json::try_value_to<Tokens>(*list)) {
    for (const Token token : *tokens) forbid(mask, token);
  }
  return mask;
}

}  // namespace

class SpeechFormat::Filter : public TokenFilter {
 public:
  // `step` counts from the language's.
  Filter(const SpeechFormat& format, std::size_t step) : format_(format), step_(step) {}

  void accept(std::int64_t /*token*/) override { ++step_; }

  std::string allowed() override {
    const Tokens& settings = format_.settings_;
    if (step_ == 0) return format_.languages_;
    if (step_ <= settings.size())
      return mask_of_range(settings[step_ - 1], settings[step_ - 1] + 1);
    return step_ == settings.size() + 1 ? format_.first_words_ : format_.words_;
  }

  [[nodiscard]] std::shared_ptr<TokenFilter> copy() const override {
    return std::make_shared<Filter>(format_, step_);
  }

 private:
  const SpeechFormat& format_;
  std::size_t step_;
};

std::optional<SpeechFormat> SpeechFormat::read(ConfigFiles& files, const Tokenizer& tokenizer) {
  const auto has = [&](const char* spelling) { return tokenizer.find(spelling).has_value(); };
  if (!has("<|startoftranscript|>") || !has("<|notimestamps|>")) return std::nullopt;
  return SpeechFormat(files, tokenizer);
}

SpeechFormat::SpeechFormat(ConfigFiles& files, const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      // The models for English alone have GPT-2's vocabulary, which is one shorter.
      has_languages_(
          files.flag("generation_config.json", "/is_multilingual").value_or(end_ != 50256)),
      settings_{special("<|notimestamps|>")},
      languages_(mask_of_range(start_ + 1, translate_)),
      words_(without_listed(mask_of_range(0, static_cast<Token>(tokenizer.size())), files,
                            "/suppress_tokens")) {
  if (has_languages_) settings_.insert(settings_.begin(), special("<|transcribe|>"));
  first_words_ = without_listed(words_, files, "/begin_suppress_tokens");
}

Token SpeechFormat::special(const char* spelling) const {
  if (const std::optional<Token> token = tokenizer_.find(spelling)) return *token;
  fail(ErrorKind::invalid, "tokenizer.json is Whisper's, but lacks {}", spelling);
}

Token SpeechFormat::language_named(const std::string& code) const {
  const std::string typed = lowercase(trim(code));
  const std::string language = typed.substr(0, typed.find_first_of("-_"));
  if (!has_languages_ && language != "en")
    fail(ErrorKind::invalid, "this model knows only English, and not {}", quote(code));
  const Token token = tokenizer_.find("<|" + language + "|>").value_or(start_);
  if (token > start_ && token < translate_) return token;
  fail(ErrorKind::invalid,
       "{} is not a language of this model; give a code such as en, de or ja, or leave it out",
       quote(code));
}

Generation SpeechFormat::generation(std::optional<Token> language, const std::string& hint,
                                    std::size_t max_context) const {
  Generation generation{.max_tokens = max_context, .stop_tokens = {end_}};
  Tokens& start = generation.start_tokens;
  if (!trim(hint).empty()) {
    const std::string text = " " + std::string(trim(hint));
    const Tokens all = tokenizer_.encode_prompt({text, std::vector<bool>(text.size(), true)});
    start.push_back(special("<|startofprev|>"));
    start.append_range(std::span(all).last(std::min(all.size(), max_context / 2 - 1)));
  }
  start.push_back(start_);
  const bool detects = has_languages_ && !language;
  if (has_languages_ && language) start.push_back(*language);
  if (!detects) start.append_range(settings_);
  generation.filter = std::make_shared<Filter>(*this, detects ? 0 : settings_.size() + 1);
  return generation;
}

std::string SpeechFormat::text_of(Tokens tokens) const {
  std::erase_if(tokens, [&](Token token) { return token >= end_; });
  return std::string(trim(tokenizer_.decode(tokens, true)));
}

}  // namespace stagepipe
