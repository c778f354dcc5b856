#include "text/model/encoder_settings.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

namespace stagepipe {
namespace {

constexpr std::size_t most_positions = 1 << 20;

std::optional<std::size_t> length_in(ConfigFiles& files, const char* name, const char* pointer) {
  const double number = files.number(name, pointer).value_or(0);
  if (number > 2 && number <= most_positions) return static_cast<std::size_t>(number);
  return std::nullopt;
}

void read_pooling(ConfigFiles& files, EncoderSettings& settings) {
  constexpr const char* name = "1_Pooling/config.json";
  const boost::json::object* config = files.find(name, "").if_object();
  if (config == nullptr) return;
  std::string modes;
  const auto note = [&](std::string_view mode) {
    modes += fmt::format("{}{}", modes.empty() ? "" : " and ", mode);
  };
  for (const auto& member : *config) {
    const std::string_view key = member.key();
    const boost::json::value& value = member.value();
    if (key == "pooling_mode") note(value.is_string() ? value.get_string().subview() : "several");
    if (constexpr std::string_view start = "pooling_mode_"; key.starts_with(start) && value == true)
      note(key.substr(start.size()));
  }
  if (!settings.prompt.empty() && files.flag(name, "/include_prompt") == false)
    note("include_prompt=false");
  if (modes == "mean" || modes == "mean_tokens") settings.pooling = Pooling::mean;
  if (modes == "cls" || modes == "cls_token") settings.pooling = Pooling::cls;
  if (modes == "lasttoken") settings.pooling = Pooling::last;
  if (!settings.pooling) settings.other_pooling = modes;
}

// How many tokens the tokenizer puts before a text, and after it.
std::pair<std::size_t, std::size_t> frame_of(const Tokenizer& tokenizer) {
  const std::vector<Token> framed = tokenizer.encode("a").tokens;
  const auto inner = std::ranges::search(framed, tokenizer.encode("a", false).tokens);
  return {inner.begin() - framed.begin(), framed.end() - inner.end()};
}

Encoding within(Encoding encoding, std::size_t positions) {
  if (encoding.tokens.empty()) fail(ErrorKind::invalid, "it has no tokens");
  if (encoding.tokens.size() <= positions) return encoding;
  fail(ErrorKind::invalid, "it has {} tokens, and the model has {} positions; split it into parts",
       encoding.tokens.size(), positions);
}

Encoding cut_to(Encoding encoding, std::optional<std::size_t> count, const Tokenizer& tokenizer) {
  if (!count || encoding.tokens.size() <= *count) return encoding;
  const std::size_t after = std::min(frame_of(tokenizer).second, *count);
  for (std::vector<Token>* row : {&encoding.tokens, &encoding.type_ids})
    row->erase(row->begin() + (*count - after), row->end() - after);
  return encoding;
}

}  // namespace

EncoderSettings::EncoderSettings(ConfigFiles& files)
    : lowers_case(files.flag("sentence_bert_config.json", "/do_lower_case").value_or(false)),
      kept_tokens(length_in(files, "sentence_bert_config.json", "/max_seq_length")) {
  constexpr const char* own_config = "config_sentence_transformers.json";
  if (const auto name = files.text(own_config, "/default_prompt_name"))
    prompt = files.text(own_config, "/prompts/" + *name).value_or("");
  read_pooling(files, *this);

  const auto tokenizers_length = length_in(files, "tokenizer_config.json", "/model_max_length");
  if (const boost::json::array* modules = files.find("modules.json", "").if_array()) {
    normalizes = false;
    if (!kept_tokens) kept_tokens = tokenizers_length;
    for (std::size_t index = 0; index < modules->size(); ++index) {
      std::string type = files.text("modules.json", fmt::format("/{}/type", index)).value_or("?");
      type.erase(0, type.rfind('.') + 1);
      if (type == "Normalize") {
        normalizes = true;
      } else if (type != "Transformer" && type != "Pooling") {
        other_module = type;
      }
    }
  }

  // These count positions from after the padding token's number.
  constexpr std::array shifted{"roberta", "xlm-roberta", "camembert", "mpnet"};
  const std::size_t shift =
      std::ranges::contains(shifted, files.text("config.json", "/model_type").value_or("")) ? 2 : 0;
  positions = length_in(files, "config.json", "/max_position_embeddings")
                  .transform([&](std::size_t count) { return count - shift; })
                  .value_or(tokenizers_length.value_or(most_positions));

  squashes_scores =
      !files.text(own_config, "/activation_fn")
           .or_else(
               [&] { return files.text("config.json", "/sentence_transformers/activation_fn"); })
           .or_else(
               [&] { return files.text("config.json", "/sbert_ce_default_activation_function"); })
           .value_or("")
           .ends_with("Identity");
}

Encoding EncoderSettings::encode(const Tokenizer& tokenizer, std::string_view text) const {
  std::string whole = prompt + std::string(text);
  if (lowers_case) {
    for (const char32_t code : from_utf8(std::exchange(whole, {})))
      whole += tokenizing::to_lower(code);
  }
  return cut_to(within(tokenizer.encode(whole), positions), kept_tokens, tokenizer);
}

Encoding EncoderSettings::encode_pair(const Tokenizer& tokenizer, std::string_view query,
                                      std::string_view document) const {
  return within(tokenizer.encode_pair(query, document),
                std::min(positions, kept_tokens.value_or(positions)));
}

Encoding EncoderSettings::take(const Tokenizer& tokenizer, std::vector<Token> tokens) const {
  const std::vector<Token> frame = tokenizer.encode("").tokens;
  const auto [before, after] = frame_of(tokenizer);
  if (frame.size() != before + after || tokens.size() < frame.size() ||
      !std::equal(frame.begin(), frame.begin() + before, tokens.begin()) ||
      !std::equal(frame.end() - after, frame.end(), tokens.end() - after) ||
      !std::ranges::all_of(tokens, [&](Token token) { return tokenizer.has(token); })) {
    fail(ErrorKind::invalid,
         "these are not tokens as /tokenize gives them for this model; send text (in LangChain, "
         "with check_embedding_ctx_length=False)");
  }
  const std::size_t count = tokens.size();
  return cut_to(within({std::move(tokens), std::vector<Token>(count)}, positions), kept_tokens,
                tokenizer);
}

}  // namespace stagepipe
