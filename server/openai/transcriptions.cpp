#include "server/openai/transcriptions.h"

#include <cmath>

#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "engine/parts.h"

namespace stagepipe {

AudioForm::AudioForm(const std::vector<FormField>& form) {
  constexpr std::size_t max_field_bytes = 65536;
  for (const auto& [name, value] : form) {
    const bool is_file = name == "file";
    if (is_file && file)
      throw FieldError(ErrorKind::invalid, "send one file in each request", name);
    if (!is_file && value.size() > max_field_bytes) {
      throw FieldError(ErrorKind::invalid,
                       fmt::format("{} may have {} bytes at most; the audio goes in 'file'",
                                   quote(name), max_field_bytes),
                       as_utf8(name));
    }
    if (is_file)
      file = value;
    else if (value.size() > 0)
      others.get_object()[as_utf8(name)] = value.text();
  }
}

void start_transcription(Engine& engine, Fields& fields, Buffer file, Call call, Respond& respond) {
  const std::optional<SpeechFormat>& format = engine.parts().text().speech;
  const SpeechFormat* const speech = format ? &*format : nullptr;
  check_invariant(speech != nullptr);
  const auto word = [&](const char* key, const char* usual) {
    return lowercase(trim(fields.text(key).value_or(usual)));
  };
  Transcription asked{.file = std::move(file), .hint = fields.text("prompt").value_or("")};
  const std::string form = word("response_format", "json");
  if (form != "json" && form != "text")
    fields.refuse("response_format", " must be json or text: timestamps are not supported");
  if (word("stream", "false") != "false") fields.refuse("stream", " is not supported");
  asked.temperature = parse_number<double>(word("temperature", "0")).value_or(-1);
  if (std::isnan(asked.temperature) || asked.temperature < 0 || asked.temperature > 2)
    fields.refuse("temperature", " must be a number from 0 to 2");
  fields.allow_only("chunking_strategy", "auto");
  if (const std::string language = word("language", "auto"); language != "auto") {
    try {
      asked.language = speech->language_named(language);
    } catch (const Error& error) {
      fields.refuse("language", fmt::format(": {}", error.what()));
    }
  }
  fields.refuse_the_rest();
  engine.parts().transcriber.transcribe(
      *speech, std::move(asked), std::move(call),
      [is_json = form == "json", respond = std::move(respond)](const auto& text) mutable {
        if (!text) return respond(openai_error_reply(text.error()));
        respond(is_json ? json_reply(fmt::format(R"({{"text":{}}})", json_string(*text)))
                        : text_reply(*text + "\n", "text/plain; charset=utf-8"));
      });
}

}  // namespace stagepipe
