#include "server/api/kserve_routes.h"

#include "base/words.h"
#include "engine/parts.h"
#include "server/http/compression.h"
#include "server/http/server.h"
#include "server/kserve/generate_request.h"
#include "server/kserve/infer_reply.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_inline_binary_bytes = 2_MiB;  // They are only copied.

bool is_quick_to_decode(const HttpRequest& request) {
  const std::size_t json_bytes =
      parse_number<std::size_t>(request.header("inference-header-content-length"))
          .value_or(request.body.size());
  return json_bytes <= ModelCalls::max_inline_bytes &&
         request.body.size() <= max_inline_binary_bytes;
}

bool is_quick_to_encode(const NamedValues& outputs, const ReplyForm& form) {
  const auto is_small = [](const auto& output) {
    const auto& [name, value] = output;
    return value.bytes.size() <= ModelCalls::max_inline_bytes;
  };
  const auto is_sent_as_it_is = [](const ReplyForm::Output& output) {
    return output.binary && output.classes == 0;
  };
  return std::ranges::all_of(outputs, is_small) ||
         std::ranges::all_of(form.outputs, is_sent_as_it_is);
}

InferRequest take_infer_request(HttpRequest& request, const Pipeline& pipeline) {
  check_takes_tensors(pipeline.workload());
  Buffer body = std::exchange(request.body, {});
  try {
    return decode_infer_request(body, json_bytes_of(request), pipeline.signature(),
                                pipeline.request_pool());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::does_not_fit) throw;
    const std::size_t bytes = std::exchange(body, {}).size();
    throw queue_refusal(pipeline.request_pool(), bytes);
  }
}

// The way out for `infer`.
struct OutputsReply {
  void operator()(std::expected<NamedValues, Error> outputs) {
    if (!outputs) return respond(error_reply(outputs.error()));
    ModelCalls& converter = *calls;
    const bool is_quick = is_quick_to_encode(*outputs, form);
    converter.convert(is_quick, [self = std::move(*this), values = *std::move(outputs)]() mutable {
      self.respond(self.encode(values));
    });
  }

  [[nodiscard]] HttpReply encode(const NamedValues& outputs) const {
    try {
      return compress(encode_infer_reply(form, outputs), coding);
    } catch (const std::exception& exception) {
      return error_reply(exception);
    }
  }

  ModelCalls* calls;
  ReplyForm form;
  Coding coding;
  Respond respond;
};

// And for `generate`.
struct TokensReply {
  bool operator()(const std::expected<NewToken, Error>& event) try {
    if (!event) throw Error(event.error());
    const bool is_last = event->finish != Finish::not_yet;
    answer.add(*event);
    if (!streams && !is_last) return true;
    const std::string json = encode_tokens(answer.take(), event->finish);
    // The stream begins with the first token, so that an earlier error has its own status.
    if (streams && !stream) respond(event_stream_reply(stream = std::make_shared<BodyStream>()));
    streams ? stream->push(server_sent_event(json), is_last) : respond(json_reply(json));
    return true;
  } catch (const std::exception& exception) {
    stream ? stream->push(server_sent_event(error_json(to_error(exception))), true)
           : respond(error_reply(exception));
    return false;
  }

  Respond respond;
  bool streams = false;
  TokenAnswer answer;
  std::shared_ptr<BodyStream> stream;
};

}  // namespace

void handle_infer(ModelCalls& calls, HttpRequest& request, Respond& respond) {
  const auto submit = [&calls](Engine& engine, HttpRequest& whole, Call& call, Respond& answer) {
    InferRequest asked = take_infer_request(whole, engine.parts().pipeline);
    const Coding coding = preferred_coding(whole.header("accept-encoding"));
    complete_form(engine, asked.form);
    asked.set_terms(call);
    engine.infer(std::move(asked.inputs), std::move(call),
                 OutputsReply{&calls, std::move(asked.form), coding, std::move(answer)});
  };
  // A sequence's requests keep the order in which they came.
  const Catalog::Lease served = calls.catalog().find_if_served(model_named_by(request));
  const bool is_quick =
      is_quick_to_decode(request) && served && served->parts().options.plan().state.pairs.empty();
  calls.take(std::move(request), std::move(respond), {.is_quick = is_quick, .submit = submit});
}

void handle_generate(ModelCalls& calls, HttpRequest& request, Respond& respond, bool streams) {
  const auto submit = [streams](Engine& engine, HttpRequest& whole, Call& call, Respond& answer) {
    GenerateRequest asked = decode_generate_request(std::exchange(whole.body, {}));
    TokenAnswer tokens(engine, asked, call);
    engine.generate(std::move(asked.generation), std::move(call),
                    TokensReply{std::move(answer), streams, std::move(tokens)});
  };
  const bool is_quick = is_quick_to_decode(request) && !request.body.text().contains("text_input");
  calls.take(std::move(request), std::move(respond), {.is_quick = is_quick, .submit = submit});
}

}  // namespace stagepipe
