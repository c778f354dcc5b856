#include "text/model/answer_rules.h"

#include <algorithm>
#include <ranges>

#include "text/model/token_mask.h"

namespace stagepipe {

class AnswerRules::Filter : public TokenFilter {
 public:
  Filter(AnswerRules rules, Tokens tokens) : rules_(std::move(rules)), tokens_(std::move(tokens)) {}

  void accept(std::int64_t token) override { tokens_.push_back(token); }

  std::string allowed() override {
    std::string mask = mask_of_range(0, static_cast<Token>(rules_.vocabulary_));
    if (tokens_.size() < rules_.min_length_) {
      for (const Token token : rules_.end_tokens_) forbid(mask, token);
    }
    const std::size_t length = rules_.ngram_length_;
    if (length == 0 || tokens_.size() < length) return mask;
    for (const auto earlier : tokens_ | std::views::slide(length)) {
      if (std::ranges::equal(earlier | std::views::take(length - 1),
                             std::span(tokens_).last(length - 1)))
        forbid(mask, earlier.back());
    }
    return mask;
  }

  [[nodiscard]] std::shared_ptr<TokenFilter> copy() const override {
    return std::make_shared<Filter>(rules_, tokens_);
  }

 private:
  AnswerRules rules_;
  Tokens tokens_;
};

AnswerRules::AnswerRules(ConfigFiles& files, const Tokenizer& tokenizer, Tokens end_tokens)
    : end_tokens_(std::move(end_tokens)), vocabulary_(tokenizer.size()) {
  const auto setting = [&](const char* pointer) -> std::optional<std::int64_t> {
    for (const char* name : {"generation_config.json", "config.json"}) {
      const boost::json::value& value = files.find(name, pointer);
      if (value.is_int64() && value.get_int64() >= 0) return value.get_int64();
    }
    return std::nullopt;
  };
  for (const char* pointer : {"/decoder_start_token_id", "/forced_bos_token_id"}) {
    const std::optional<Token> token = setting(pointer);
    if (!token) break;
    start_.push_back(*token);
  }
  min_length_ = setting("/min_length").value_or(0);
  ngram_length_ = setting("/no_repeat_ngram_size").value_or(0);
}

void AnswerRules::apply_to(Generation& generation) const {
  generation.start_tokens = start_;
  if (min_length_ > start_.size() || ngram_length_ > 0)
    generation.filter = std::make_shared<Filter>(*this, start_);
}

}  // namespace stagepipe
