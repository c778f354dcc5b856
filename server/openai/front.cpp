#include "server/openai/front.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/printable.h"
#include "engine/parts.h"
#include "server/openai/completions.h"
#include "server/openai/vectors.h"

namespace stagepipe {
namespace {

std::string tokenized_json(const Tokenizer& tokenizer, Fields& fields) {
  const std::string prompt = fields.needed_text("prompt");
  const bool adds_special = fields.flag("add_special_tokens").value_or(true);
  fields.refuse_the_rest();
  const Tokens tokens = tokenizer.encode(prompt, adds_special).tokens;
  return fmt::format(R"({{"tokens":[{}],"count":{}}})", fmt::join(tokens, ","), tokens.size());
}

std::string detokenized_json(const Tokenizer& tokenizer, Fields& fields) {
  const Tokens tokens = fields.tokens_in(fields.need("tokens"), "tokens");
  const bool skips_special = fields.flag("skip_special_tokens").value_or(false);
  fields.refuse_the_rest();
  return fmt::format(R"({{"prompt":{}}})", json_string(tokenizer.decode(tokens, skips_special)));
}

}  // namespace

void OpenAiFront::post(std::string_view route, const boost::json::value& body, Call call,
                       Respond& respond) {
  Fields fields(body);
  if (const std::optional<std::string> name = fields.text("model")) check_name(*name);
  const TextModel& model = engine_.parts().text();
  if (route == "/tokenize") return respond(json_reply(tokenized_json(model.tokenizer, fields)));
  if (route == "/detokenize") return respond(json_reply(detokenized_json(model.tokenizer, fields)));
  require_route(route);
  if (route == embeddings) return start_embeddings(engine_, fields, std::move(call), respond);
  if (route == rerank) return start_reranking(engine_, fields, std::move(call), respond);
  const Workload& workload = engine_.parts().pipeline.workload();
  const PromptRoom room{workload.capacity.max_context,
                        workload.decoding.decoder.encoder.has_value()};
  complete((route == chat ? read_chat : read_completion)(fields, model, room), std::move(call),
           respond);
}

void OpenAiFront::transcribe(AudioForm form, Call call, Respond& respond) {
  Fields fields(form.others);
  if (const std::optional<std::string> name = fields.text("model")) check_name(*name);
  require_route(transcriptions);
  if (!form.file) fields.refuse("file", " is missing");
  start_transcription(engine_, fields, std::move(form.file).value_or(Buffer()), std::move(call),
                      respond);
}

void OpenAiFront::require_route(std::string_view route) const try {
  check_serves(route);
} catch (const Error& error) {
  const std::vector<std::string_view> others = served_routes();
  if (others.empty()) throw;
  throw error.at(
      fmt::format("this model serves {}, and not this route", fmt::join(others, " and ")));
}

void OpenAiFront::complete(CompletionRequest request, Call call, Respond& respond) {
  if (!request.form.needs_grammar())
    return start_completions(engine_, std::move(request), nullptr, std::move(call), respond);
  Admission& admission = engine_.parts().admission;
  Admission::Ticket ticket = admission.open();
  if (const std::optional<Error> refusal = admission.refusal()) throw Error(*refusal);
  ++admission.waiting_outside;
  compiler_->post([&engine = engine_, &admission, ticket = std::move(ticket),
                   request = std::move(request), call = std::move(call),
                   respond = std::move(respond)]() mutable {
    --admission.waiting_outside;
    try {
      if (call.cancel.stop_requested()) fail(ErrorKind::cancelled, "the client has left");
      if (const auto refusal = engine.parts().pipeline.why_refused()) throw Error(*refusal);
      const Grammars::MakeFilter make_filter =
          engine.parts().text().grammars->compile(request.form);
      start_completions(engine, std::move(request), make_filter, call, respond);
    } catch (const std::exception& exception) {
      admission.count_failure(call, to_error(exception));
      respond(openai_error_reply(exception));
    }
  });
}

void OpenAiFront::check_name(const std::string& name) const {
  if (name == engine_.name()) return;
  throw FieldError(
      ErrorKind::not_found,
      fmt::format("there is no model {}; the one here is {}", quote(name), quote(engine_.name())),
      "model", "model_not_found");
}

void OpenAiFront::check_serves(std::string_view route) const {
  const Engine::Parts& parts = engine_.parts();
  const TextModel& model = parts.text();
  if (route == embeddings || route == rerank)
    return void(parts.encoder(route == rerank ? Encoder::Task::rank : Encoder::Task::embed));
  if (route == transcriptions) {
    const std::optional<SourceEncoder>& encoder =
        parts.pipeline.workload().decoding.decoder.encoder;
    if (model.speech && encoder && encoder->takes_features()) return;
    fail(ErrorKind::invalid, "audio needs a folder with Whisper's encoder, decoder and tokenizer");
  }
  parts.pipeline.check({.tokens = {0}});
  if (route == chat && !model.chat) throw Error(model.chat.error());
}

std::vector<std::string_view> OpenAiFront::served_routes() const {
  std::vector<std::string_view> served;
  for (const std::string_view route : {chat, completions, embeddings, rerank, transcriptions}) {
    try {
      check_serves(route);
      served.push_back(route);
    } catch (const Error& error) {
      if (is_transient(error.kind())) throw;
    }
  }
  return served;
}

std::string_view OpenAiFront::usual_route() const {
  const std::vector<std::string_view> served = served_routes();
  if (served.empty() || served.front() == rerank) check_serves(embeddings);
  if (served.at(0) == transcriptions) check_serves(completions);
  return served.at(0);
}

std::string OpenAiFront::model_json(std::time_t created) const {
  return fmt::format(
      R"({{"id":{},"object":"model","created":{},"owned_by":"stagepipe","routes":{}}})",
      json_string(engine_.name()), created, served_routes());
}

}  // namespace stagepipe
