#include "server/openai/completion_request.h"

#include "base/printable.h"
#include "base/words.h"
#include "server/openai/tools.h"
#include "text/template/conversation.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_choices = 128;  // Of all prompts together.
constexpr std::size_t max_stops = 64;
constexpr std::size_t max_stop_bytes = 1024;
constexpr std::size_t max_logprobs = 1 << 21;  // In one reply.
constexpr std::int64_t largest_count = std::numeric_limits<std::int32_t>::max();

Sampling read_sampling(Fields& fields, Sampling sampling) {
  const auto top_k = fields.integer("top_k", -1, largest_count);
  const auto top_p = fields.number("top_p");
  const auto min_p = fields.number("min_p");
  // Or they would be ignored where the model's default is greedy. Clients send the values that
  // limit nothing without being told to.
  if (sampling.temperature == 0 && (top_k > 0 || top_p.value_or(1) < 1 || min_p > 0))
    sampling.temperature = 1;
  sampling.temperature = fields.number("temperature").value_or(sampling.temperature);
  sampling.top_k = static_cast<std::uint32_t>(std::max(top_k.value_or(sampling.top_k), 0L));
  sampling.top_p = top_p.value_or(sampling.top_p);
  sampling.min_p = min_p.value_or(sampling.min_p);
  sampling.repetition_penalty =
      fields.number("repetition_penalty").value_or(sampling.repetition_penalty);
  sampling.presence_penalty = fields.number("presence_penalty").value_or(0);
  sampling.frequency_penalty = fields.number("frequency_penalty").value_or(0);
  const boost::json::value* seed = fields.find("seed");
  if (seed != nullptr && seed->is_uint64()) {
    sampling.seed = seed->get_uint64();
  } else {
    sampling.seed = fields.integer("seed", std::numeric_limits<std::int64_t>::min());
  }
  if (std::optional<Fields> biases = fields.object("logit_bias")) {
    for (const auto& member : biases->members()) {
      const auto token = parse_number<std::int64_t>(member.key());
      if (!token) fields.refuse("logit_bias", " must have token numbers as its keys");
      sampling.logit_bias[*token] = biases->number(member.key()).value_or(0);
    }
  }
  return sampling;
}

std::vector<std::string> read_stops(Fields& fields) {
  const boost::json::value* value = fields.find("stop");
  std::vector<std::string> stops;
  if (value == nullptr) return stops;
  for (const boost::json::value& stop :
       value->is_array() ? std::span(value->get_array()) : std::span(value, 1)) {
    if (!stop.is_string() || stop.get_string().size() > max_stop_bytes ||
        stops.size() == max_stops) {
      fields.refuse("stop",
                    fmt::format(" must be a string of up to {} bytes, or a list of up to {}",
                                max_stop_bytes, max_stops));
    }
    stops.emplace_back(stop.get_string());
  }
  return stops;
}

CompletionRequest read_shared_fields(Fields& fields, const TextModel& model,
                                     const PromptRoom& room) {
  CompletionRequest request{
      .has_encoder = room.has_encoder,
      .choice_count = static_cast<std::size_t>(fields.integer("n", 1, max_choices).value_or(1)),
      .generation = {.sampling = read_sampling(fields, model.default_sampling),
                     .cache_salt = fields.text("cache_salt").value_or("")},
      .stops = read_stops(fields),
      .streams = fields.flag("stream").value_or(false),
      .priority = static_cast<std::uint64_t>(fields.integer("priority", 0).value_or(0))};
  if (room.has_encoder) model.answer_rules.apply_to(request.generation);
  if (const boost::json::value* tokens = fields.find("stop_token_ids"))
    request.generation.stop_tokens = fields.tokens_in(*tokens, "stop_token_ids");
  if (fields.flag("ignore_eos") != true)
    request.generation.stop_tokens.append_range(model.end_tokens);
  for (const std::string& stop : request.stops) {  // A special token leaves no text to find it in.
    if (const auto token = model.tokenizer.find(stop); token && model.tokenizer.is_special(*token))
      request.generation.stop_tokens.push_back(*token);
  }
  if (std::optional<Fields> options = fields.object("stream_options"))
    request.streams_usage = options->flag("include_usage").value_or(false);
  fields.skip({"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
               "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  return request;
}

void add_prompt(CompletionRequest& request, Tokens tokens, const Fields& fields,
                std::size_t max_context) {
  const char* key = request.is_chat ? "messages" : "prompt";
  if (tokens.empty()) fields.refuse(key, " must give at least one token");
  if (tokens.size() >= max_context + (request.has_encoder ? 1 : 0)) {
    fields.refuse(key,
                  fmt::format(": {} tokens leave no room in the maximum context length of {}; send "
                              "fewer, or raise --max-context",
                              tokens.size(), max_context),
                  "context_length_exceeded");
  }
  request.prompts.push_back(std::move(tokens));
}

void check_reply_size(const CompletionRequest& request, const Fields& fields,
                      std::size_t max_context) {
  const Generation& generation = request.generation;
  if (generation.top_logprobs && request.prompts.size() * request.choice_count *
                                         (*generation.top_logprobs + 1) *
                                         std::min(generation.max_tokens, max_context) >
                                     max_logprobs) {
    fields.refuse("logprobs", fmt::format(": a reply may hold {} of them; lower max_tokens or n",
                                          max_logprobs));
  }
}

boost::json::object read_template_variables(Fields& fields, const ChatFormat& format) {
  boost::json::object variables;
  if (const std::optional<Fields> given = fields.object("chat_template_kwargs"))
    variables = given->members();
  for (const char* own : {"messages", "tools", "add_generation_prompt"}) {
    if (variables.contains(own))
      fields.refuse("chat_template_kwargs", fmt::format(" cannot set {}", own));
  }
  if (format.reads("reasoning_effort")) {
    if (const auto effort = fields.text("reasoning_effort"))
      variables["reasoning_effort"] = *effort;
  } else if (fields.find("reasoning_effort") != nullptr) {
    fields.allow_only("reasoning_effort", "none");
    if (format.reads("enable_thinking")) variables.emplace("enable_thinking", false);
  }
  variables["messages"] = to_conversation(fields.need("messages"));
  return variables;
}

// A grammar allows no special token but in the end, so one of those cuts nothing.
void keep_stops_from_cutting(CompletionRequest& request, const TextModel& model,
                             const Fields& fields) {
  if (!request.form.schema && !request.form.must_call) return;
  const auto is_harmless = [&](Token token) {
    return std::ranges::contains(model.end_tokens, token) ||
           (model.tokenizer.is_special(token) && !is_reply_tag(model.tokenizer.bytes_of(token)));
  };
  if (!std::ranges::all_of(request.generation.stop_tokens, is_harmless))
    fields.refuse("stop_token_ids", " could cut the JSON short; leave it out");
  if (!request.form.schema) return;  // Stop strings do not count in a call.
  for (const std::string& stop : std::exchange(request.stops, {})) {
    if (!is_harmless(model.tokenizer.find(stop).value_or(-1)))
      fields.refuse("stop", " could cut the JSON short; leave it out");
  }
}

}  // namespace

CompletionRequest read_chat(Fields& fields, const TextModel& model, const PromptRoom& room) {
  if (!model.chat) throw Error(model.chat.error());
  const std::size_t max_context = room.max_context;
  CompletionRequest request = read_shared_fields(fields, model, room);
  request.is_chat = true;
  const auto old_limit = fields.integer("max_tokens", 1, largest_count);
  request.generation.max_tokens = fields.integer("max_completion_tokens", 1, largest_count)
                                      .value_or(old_limit.value_or(max_context));
  const std::int64_t top_count = fields.integer("top_logprobs", 0, 20).value_or(0);
  if (fields.flag("logprobs") == true) {
    request.generation.top_logprobs = top_count;
  } else if (top_count > 0) {
    fields.refuse("top_logprobs", " needs logprobs to be true");
  }
  fields.allow_only("modalities", boost::json::array(1, "text"));
  fields.allow_only("verbosity", "medium");

  boost::json::object variables = read_template_variables(fields, *model.chat);
  request.form = read_answer_form(fields);
  if (!request.form.tools.empty()) variables["tools"] = fields.need("tools");
  fields.refuse_the_rest();

  const ChatFormat::Prompt prompt = model.chat->render(variables);
  settle_reply_format(request.form, prompt.reply, fields);
  keep_stops_from_cutting(request, model, fields);
  if (request.form.needs_grammar() && (!model.grammars || fields.flag("ignore_eos") == true)) {
    fail(ErrorKind::invalid,
         "an answer in a given form needs an end token: leave out ignore_eos, and see that the "
         "model's generation_config.json has eos_token_id");
  }
  add_prompt(request, model.tokenizer.encode_prompt(prompt.text), fields, max_context);
  check_reply_size(request, fields, max_context);
  return request;
}

CompletionRequest read_completion(Fields& fields, const TextModel& model, const PromptRoom& room) {
  const std::size_t max_context = room.max_context;
  CompletionRequest request = read_shared_fields(fields, model, room);
  request.generation.max_tokens = fields.integer("max_tokens", 1, largest_count).value_or(16);
  request.generation.top_logprobs = fields.integer("logprobs", 0, 20);
  const bool echoes = fields.flag("echo").value_or(false);
  if (echoes && request.generation.top_logprobs)
    fields.refuse("echo", " is not supported with logprobs: a prompt's are not computed");
  fields.allow_only("suffix", "");
  if (fields.integer("best_of", 1) > static_cast<std::int64_t>(request.choice_count))
    fields.refuse("best_of", " is not supported; ask for that many with n, and choose");
  const auto prompts = texts_or_tokens(fields, "prompt", max_choices / request.choice_count);
  fields.refuse_the_rest();
  for (const boost::json::value& prompt : prompts) {
    add_prompt(request,
               prompt.is_string() ? model.tokenizer.encode(prompt.get_string()).tokens
                                  : fields.tokens_in(prompt, "prompt"),
               fields, max_context);
    if (!echoes) continue;
    request.echoes.push_back(prompt.is_string()
                                 ? std::string(prompt.get_string())
                                 : model.tokenizer.decode(request.prompts.back(), true));
  }
  check_reply_size(request, fields, max_context);
  return request;
}

}  // namespace stagepipe
