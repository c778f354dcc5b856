#include "python/core.h"

#include <boost/json/value_to.hpp>

#include "base/json.h"
#include "engine/local_plan.h"
#include "engine/parts.h"
#include "server/api/service_options.h"
#include "server/kserve/generate_request.h"
#include "server/kserve/json_body.h"

namespace stagepipe {
namespace {

EngineOptions options_for(const std::string& model, const OptionList& list, bool only_plans) {
  EngineOptions options{.source = {.model = model, .wants_text = true}};
  for (const auto& [name, value] : list) {
    if (only_plans && name == "ranks" && lowercase(trim(value)) == "auto")
      options.rank_count = as_few_ranks_as_fit;
    else
      find_option(options, "--" + name).set(value);
  }
  return options;
}

void forward_stream(const std::shared_ptr<Mailbox>& mailbox, std::uint64_t number,
                    const std::shared_ptr<BodyStream>& stream) {
  stream->ask([mailbox, number, stream](BodyStream::Part part) {
    if (part.failure) return mailbox->post({number, *part.failure});
    mailbox->post({number, Mailbox::Text{std::move(part.text), part.is_last}});
    if (!part.is_last) forward_stream(mailbox, number, stream);
  });
}

}  // namespace

Core::~Core() {
  if (getpid() != maker_)
    std::ignore =
        std::tuple(engine_.release(), catalog_.release(), service_.release(), front_.release());
}

void Core::start(const std::string& model, const OptionList& options) {
  const std::stop_token stop = interrupted_.get_token();
  auto engine = std::make_unique<Engine>(
      std::make_unique<Engine::Parts>(options_for(model, options, false), stop));
  engine->start(stop);
  const std::scoped_lock lock(mutex_);
  engine_ = std::move(engine);
  front_ = std::make_unique<OpenAiFront>(*engine_);
}

std::string Core::plan_json(const std::string& model, const OptionList& options) const {
  EngineOptions chosen = options_for(model, options, true);
  chosen.resolve(interrupted_.get_token());
  return to_json(plan_here(chosen).partition.plan);
}

void Core::close() {
  const std::scoped_lock until_closed(closing_mutex_);
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Engine> engine = std::move(engine_);
  const std::unique_ptr<OneModel> catalog = std::move(catalog_);
  const std::unique_ptr<Service> service = std::move(service_);
  const std::unique_ptr<OpenAiFront> front = std::move(front_);
  lock.unlock();
  if (!engine) return;
  front->finish();
  service ? service->drain(interrupted_.get_token()) : engine->drain(interrupted_.get_token());
}

std::shared_ptr<const void> Core::loan_for(std::uint64_t number) const {
  return {this, [mailbox = mailbox_, number](const void*) {
            mailbox->post({number, Mailbox::Released()});
          }};
}

void Core::infer(std::uint64_t number, NamedValues inputs, Call call) {
  // The program may keep its outputs for as long as it likes, so they leave the engine's memory.
  call.borrows_outputs = true;
  with_engine([&](Engine& engine) {
    engine.infer(std::move(inputs), std::move(call),
                 [mailbox = mailbox_, number](std::expected<NamedValues, Error> outputs) {
                   try {
                     if (!outputs) throw Error(outputs.error());
                     for (auto& [name, value] : *outputs)
                       value.bytes = Buffer(std::string(value.bytes.text()));
                     mailbox->post({number, *std::move(outputs)});
                   } catch (const std::exception& exception) {
                     mailbox->post({number, to_error(exception)});
                   }
                 });
  });
}

void Core::generate(std::uint64_t number, const std::string& json, Call call) {
  with_engine([&](Engine& engine) {
    GenerateRequest asked =
        decode_generate_request(copy_into(engine.parts().pipeline.request_pool(), json));
    engine.generate(std::move(asked.generation), std::move(call),
                    [mailbox = mailbox_, number](const std::expected<NewToken, Error>& event) {
                      if (event)
                        mailbox->post({number, Mailbox::Text{std::to_string(event->token),
                                                             event->finish != Finish::not_yet}});
                      else
                        mailbox->post({number, event.error()});
                      return true;
                    });
  });
}

void Core::post(std::uint64_t number, const std::string& route, const std::string& json,
                Call call) {
  Respond respond = [mailbox = mailbox_, number](HttpReply reply) {
    if (reply.stream) return forward_stream(mailbox, number, reply.stream);
    const std::optional<ErrorKind> failure = reply.failure;
    std::string body = whole_body(std::move(reply));
    if (!failure) return mailbox->post({number, Mailbox::Text{std::move(body), true}});
    const auto message =
        value_to<std::string>(parse_request_json(body).at_pointer("/error/message"));
    mailbox->post({number, Error(*failure, message)});
  };
  with_engine(
      [&](Engine&) { front_->post(route, parse_request_json(json), std::move(call), respond); });
}

std::pair<std::string, std::string> Core::serve(const OptionList& options) {
  Service::Options chosen;
  const Options known = service_options(chosen);
  for (const auto& [name, value] : options) {
    const auto option = std::ranges::find(known, "--" + name, &Option::name);
    if (option == known.end()) {
      fail(ErrorKind::invalid,
           "serve has no option {}; it takes those about listening, and Pipeline the others",
           quote(name));
    }
    option->set(value);
  }
  const std::scoped_lock lock(mutex_);
  if (!front_) fail(ErrorKind::draining, "the pipeline is closed");
  if (service_) fail(ErrorKind::invalid, "it already serves at {}", service_->address().url());
  catalog_ = std::make_unique<OneModel>(*engine_);
  service_ = std::make_unique<Service>(
      *catalog_, chosen, [mailbox = mailbox_] { mailbox->post({stop_request, Mailbox::Text()}); });
  return {service_->address().url(),
          service_->grpc_address().transform(&Address::authority).value_or("")};
}

std::string Core::report_json() {
  proto::Report report;
  with_engine([&](const Engine& engine) { add_report(engine, report); });
  return to_json(report);
}

}  // namespace stagepipe
