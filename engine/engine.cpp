#include "stagepipe/engine.h"

#include <future>

#include <spdlog/spdlog.h>

#include "base/sha256.h"
#include "engine/launch.h"
#include "engine/options/logging.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

std::unique_ptr<Engine::Parts> parts_for(const std::string& model, const OptionList& list) {
  log_to_stderr_unless_set_up();
  EngineOptions options{.source = {.model = model}};
  for (const auto& [name, value] : list) find_option(options, "--" + name).set(value);
  return std::make_unique<Engine::Parts>(std::move(options), std::stop_token());
}

std::vector<ValueInfo> info_of(const std::vector<Signature::Port>& ports) {
  std::vector<ValueInfo> info;
  info.reserve(ports.size());
  for (const Signature::Port& port : ports) info.push_back({port.name, port.type});
  return info;
}

SequenceMark mark_of(const Call& call) {
  const CorrelationId id = sequence_of(call);
  if (id.is_set()) return {id, call.sequence.start, call.sequence.end};
  fail(ErrorKind::invalid,
       "this model keeps state, so each request needs parameters.sequence_id, and the first one "
       "sequence_start");
}

// A hit shows in the timing, so only those who share a key and a salt share prefixes.
std::string private_salt(std::string_view key, std::string_view salt) {
  Sha256 hash;
  hash.add(fmt::format("{} {}{}", key.size(), key, salt));
  return hash.finish();
}

// A model whose text files are unfit still takes tensors and tokens, unless the user asks for text.
std::expected<TextModel, Error> read_text_model(const EngineOptions& options) {
  const TextFiles& files = options.source.wants_text ? options.plan().text_files : TextFiles();
  const bool has_own_template = !options.source.chat_template.empty();
  try {
    TextModel model{ConfigFiles(files)};
    if (!model.chat && has_own_template) throw model.chat.error().at("--chat-template");
    if (!model.chat && model.chat.error().kind() == ErrorKind::unsupported)
      spdlog::warn("chat is off: {}", model.chat.error().what());
    return model;
  } catch (const Error& error) {
    if (options.source.wants_text && (has_own_template || options.pooling)) throw;
    if (!files.empty()) spdlog::warn("the routes for text are off: {}", error.what());
    return std::unexpected(error);
  }
}

// From its admission to its last reply.
struct OpenInference {
  void answer(Result result) {
    if (!result) {
      parts.admission.count_failure(call, result.error());
      return on_outputs(std::unexpected(result.error()));
    }
    parts.admission.count_success(call, result->rows,
                                  {input_ns, result->queue_ns, result->compute_ns});
    on_outputs(parts.pipeline.signature().name_outputs(std::exchange(result->outputs, {})));
  }

  Engine::Parts& parts;
  Admission::Ticket ticket;
  Call call;
  Engine::OnOutputs on_outputs;
  std::int64_t input_ns = 0;
};

// Likewise. When its caller ends it early, it stays open until the pipeline has let go of it.
struct OpenGeneration {
  void pass_on(std::expected<NewToken, Error> event) {
    if (has_ended) return;
    if (!event) {
      parts.admission.count_failure(call, event.error());
      return void(on_token(std::move(event)));
    }
    parts.admission.count_token(call, !std::exchange(has_begun, true));
    const auto end = [this, queue_ns = event->queue_ns] {
      has_ended = true;
      parts.admission.count_success(call, 1,
                                    {input_ns, queue_ns, age_ns(call) - input_ns - queue_ns});
    };
    if (event->finish != Finish::not_yet) end();
    if (on_token(std::move(event)) || has_ended) return;
    end();
    over.request_stop();
  }

  Engine::Parts& parts;
  Admission::Ticket ticket;
  Call call;
  Engine::OnToken on_token;
  std::int64_t input_ns = age_ns(call);
  bool has_begun = false;
  bool has_ended = false;
  std::stop_source over;
  std::stop_callback<std::function<void()>> cancel{call.cancel, [this] { over.request_stop(); }};
};

}  // namespace

void check_takes_tensors(const Workload& workload) {
  if (workload.decoding.decoder.encoder) {
    fail(ErrorKind::invalid,
         "an encoder-decoder only generates; for tensors, serve one of its .onnx files");
  }
  if (!workload.decoding.is_packed) return;
  fail(ErrorKind::invalid,
       "this decoder runs packed, with its caches on the ranks, so it only generates; for requests "
       "with whole caches, start it with --decoding plain");
}

CorrelationId sequence_of(const Call& call) {
  return std::visit([](const auto& id) { return CorrelationId(id); }, call.sequence.id);
}

Request request_for(const Call& call) {
  constexpr std::size_t max_label_bytes = 128;
  constexpr std::uint64_t max_microseconds = 1'000'000'000'000;
  Request request{.label = call.label.substr(0, max_label_bytes),
                  .priority = call.priority,
                  .client_left = call.cancel};
  if (call.timeout_microseconds > 0) {
    const std::chrono::microseconds timeout(std::min(call.timeout_microseconds, max_microseconds));
    request.deadline_ns =
        std::chrono::nanoseconds(call.arrived.time_since_epoch() + timeout).count();
  }
  return request;
}

Engine::Parts::Parts(EngineOptions chosen, const std::stop_token& stop)
    : options(std::move(chosen)),
      job(make_job(options, stop)),
      text_model(read_text_model(options)) {}

const TextModel& Engine::Parts::text() const {
  if (!text_model) throw Error(text_model.error());
  return *text_model;
}

Encoder Engine::Parts::encoder(Encoder::Task task) const {
  return {task, pipeline.signature(), pipeline.workload(), text().encoder, options.pooling};
}

Engine::Engine(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Engine::Engine(const std::string& model, const OptionList& options)
    : Engine(parts_for(model, options)) {
  start({});
}

Engine::~Engine() { stop(); }

void Engine::start(const std::stop_token& stop) { parts_->pipeline.start(stop); }

const std::string& Engine::name() const { return parts_->options.name; }

std::vector<ValueInfo> Engine::input_info() const {
  return info_of(parts_->pipeline.signature().inputs);
}

std::vector<ValueInfo> Engine::output_info() const {
  return info_of(parts_->pipeline.signature().outputs);
}

void Engine::infer(NamedValues inputs, Call call, OnOutputs on_outputs) {
  Pipeline& pipeline = parts_->pipeline;
  auto opened = std::make_unique<OpenInference>(*parts_, parts_->admission.open(), std::move(call),
                                                std::move(on_outputs));
  OpenInference& open = *opened;
  OnResult reply = [opened = std::move(opened)](Result result) mutable {
    const OpenInference& asked = *opened;
    asked.parts.reply(asked.call,
                      [opened = std::move(opened), result = std::move(result)]() mutable {
                        opened->answer(std::move(result));
                      });
  };

  Request request = request_for(open.call);
  std::optional<SequenceMark> step;
  try {
    if (const std::optional<Error> refusal = parts_->admission.refusal()) throw Error(*refusal);
    check_takes_tensors(pipeline.workload());
    request.inputs = pipeline.signature().bind_inputs(std::move(inputs), pipeline.request_pool());
    if (pipeline.workload().kind == ModelKind::stateful) step = mark_of(open.call);
  } catch (const std::exception& exception) {
    return reply(std::unexpected(to_error(exception)));
  }
  open.input_ns = age_ns(open.call);
  if (!open.call.borrows_outputs) {
    // A step has changed its sequence's state, so its result must not be refused.
    reply = [this, may_refuse = !step, placed = std::move(reply)](Result result) mutable {
      if (!result) return placed(std::move(result));
      parts_->room.place(*std::move(result), may_refuse, std::move(placed));
    };
  }
  if (step)
    return pipeline.submit_step(std::move(request), *step, parts_->admission.why_full(),
                                std::move(reply));
  // Unless it overrides a weight.
  request.may_merge = request.inputs.size() == pipeline.signature().inputs.size();
  pipeline.submit(std::move(request), std::move(reply));
}

void Engine::generate(Generation generation, Call call, OnToken on_token) {
  const auto open = std::make_shared<OpenGeneration>(*parts_, parts_->admission.open(),
                                                     std::move(call), std::move(on_token));
  const auto reply = [open](std::expected<NewToken, Error> event) {
    open->parts.reply(open->call, [open, event = std::move(event)]() mutable {
      open->pass_on(std::move(event));
    });
  };
  try {
    if (const std::optional<Error> refusal = parts_->admission.refusal()) throw Error(*refusal);
    parts_->pipeline.check(generation);
  } catch (const std::exception& exception) {
    return reply(std::unexpected(to_error(exception)));
  }
  if (!parts_->options.shares_prefixes) generation.cache_salt.reset();
  generation.cache_salt =
      generation.cache_salt.transform(std::bind_front(private_salt, open->call.key));
  Request terms = request_for(open->call);
  terms.client_left = open->over.get_token();
  parts_->pipeline.generate(std::move(generation), terms, reply);
}

NamedValues Engine::infer(NamedValues inputs, Call call) {
  std::promise<std::expected<NamedValues, Error>> promise;
  auto future = promise.get_future();
  call.borrows_outputs = true;
  infer(std::move(inputs), std::move(call), [promise = std::move(promise)](auto outputs) mutable {
    promise.set_value(std::move(outputs));
  });
  std::expected<NamedValues, Error> outputs = future.get();
  if (!outputs) throw Error(outputs.error());
  for (auto& [name, value] : *outputs) value.bytes = Buffer(std::string(value.bytes.text()));
  return *std::move(outputs);
}

Tokens Engine::generate(Generation generation, Call call) {
  std::promise<Tokens> promise;
  std::future<Tokens> future = promise.get_future();
  generate(std::move(generation), std::move(call),
           [promise = std::move(promise), tokens = Tokens()](const auto& event) mutable {
             if (event) tokens.push_back(event->token);
             if (!event)
               promise.set_exception(std::make_exception_ptr(event.error()));
             else if (event->finish != Finish::not_yet)
               promise.set_value(std::move(tokens));
             return true;
           });
  return future.get();
}

Status Engine::status() const {
  Status status = parts_->pipeline.status();
  status.waiting = parts_->admission.waiting();
  return status;
}

Statistics Engine::statistics() const { return parts_->admission.statistics(); }

void Engine::drain(const std::stop_token& give_up) {
  parts_->pipeline.begin_to_drain();
  const std::stop_callback fail_the_rest(give_up, [&] { parts_->pipeline.fail_all(); });
  parts_->admission.wait_until_none_is_open();
}

void Engine::stop() {
  std::stop_source at_once;
  at_once.request_stop();
  drain(at_once.get_token());
  parts_->pipeline.stop();
}

}  // namespace stagepipe
