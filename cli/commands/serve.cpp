#include <spdlog/spdlog.h>

#include "base/printable.h"
#include "cli/commands/commands.h"
#include "cli/commands/with_engine.h"
#include "engine/batch/trace_file.h"
#include "store/files/destinations.h"

namespace stagepipe {
namespace {

int serve(const ServeCommand& command, Engine& engine, Interrupts& interrupts) {
  const Engine::Parts& parts = engine.parts();
  const HttpOptions& http = command.service.http;
  check_destinations(
      {command.trace}, parts.options.source, parts.options.plan(),
      {parts.options.hostfile, command.service.keys.file, http.tls_certificate, http.tls_key});
  TraceFile trace(command.trace);
  const auto wind_down = [&] { interrupts.request_drain(); };
  const std::stop_callback on_loss(parts.lost.get_token(), wind_down);
  Service service(engine, command.service, wind_down);
  try {
    engine.start(interrupts.drain());
  } catch (const Error& error) {
    if (interrupts.drain().stop_requested() && !parts.pipeline.loss()) return 0;
    throw parts.pipeline.loss().value_or(error);
  }
  try {
    std::ignore = parts.encoder(Encoder::Task::embed);
  } catch (const Error& error) {
    if (parts.text_model && error.kind() == ErrorKind::unsupported)
      spdlog::info("/v1/embeddings is off: {}", error.what());
  }
  spdlog::info("serving {} at {}/v2/models/{}", quote(engine.name()), service.address().url(),
               engine.name());
  fmt::println("ready {}", service.address().url());
  std::fflush(stdout);
  interrupts.wait_for_drain();
  service.drain(interrupts.give_up());
  trace.save(parts.pipeline);
  if (const std::optional<Error> loss = parts.pipeline.loss()) throw Error(*loss);
  return 0;
}

}  // namespace

int execute(const ServeCommand& command) {
  return with_engine(command.engine, std::bind_front(serve, std::cref(command)));
}

}  // namespace stagepipe
