#include "text/model/text_model.h"

#include <algorithm>
#include <set>

namespace stagepipe {
namespace {

Tokenizer read_tokenizer(const ConfigFiles& files) {
  const std::optional<std::string> json = files.contents("tokenizer.json");
  if (!json) {
    fail(ErrorKind::invalid,
         "text needs the model's tokenizer.json, and there is none beside it or one folder up");
  }
  try {
    return Tokenizer(*json);
  } catch (const Error& error) {
    throw error.at("tokenizer.json");
  }
}

// The files often disagree, and a model that writes any of them has finished.
Tokens read_end_tokens(ConfigFiles& files, const Tokenizer& tokenizer) {
  std::set<Token> tokens;
  const auto read = [&](const char* name, const char* pointer) {
    const boost::json::value& value = files.find(name, pointer);
    for (const auto& each : value.is_array() ? value.get_array() : boost::json::array(1, value)) {
      if (each.is_int64() && tokenizer.has(each.get_int64())) tokens.insert(each.get_int64());
    }
  };
  read("generation_config.json", "/eos_token_id");
  read("genai_config.json", "/model/eos_token_id");
  read("config.json", "/eos_token_id");
  if (const auto token = tokenizer.find(files.special_token("eos_token").value_or("")))
    tokens.insert(*token);
  return {tokens.begin(), tokens.end()};
}

Sampling read_default_sampling(ConfigFiles& files) {
  const bool is_transformers = files.find("generation_config.json", "").is_object();
  const std::string name = is_transformers ? "generation_config.json" : "genai_config.json";
  const std::string place = is_transformers ? "/" : "/search/";
  const auto number = [&](const char* key, double otherwise) {
    return files.number(name, place + key).value_or(otherwise);
  };
  Sampling sampling{.repetition_penalty = number("repetition_penalty", 1)};
  const bool has_encoder = files.flag("config.json", "/is_encoder_decoder") == true;
  if (!files.flag(name, place + "do_sample").value_or(!has_encoder)) return sampling;
  sampling.temperature = number("temperature", 1);
  sampling.top_k = static_cast<std::uint32_t>(std::clamp(number("top_k", 0), 0.0, 1e9));
  sampling.top_p = number("top_p", 1);
  sampling.min_p = number("min_p", 0);
  return sampling;
}

std::expected<ChatFormat, Error> read_chat_format(ConfigFiles& files) {
  try {
    return ChatFormat(files);
  } catch (const Error& error) {
    return std::unexpected(error);
  }
}

}  // namespace

TextModel::TextModel(ConfigFiles files)
    : tokenizer(read_tokenizer(files)),
      end_tokens(read_end_tokens(files, tokenizer)),
      answer_rules(files, tokenizer, end_tokens),
      default_sampling(read_default_sampling(files)),
      chat(read_chat_format(files)),
      encoder(files),
      speech(SpeechFormat::read(files, tokenizer)) {
  if (!end_tokens.empty() && !encoder.pooling) grammars.emplace(tokenizer, end_tokens);
}

}  // namespace stagepipe
