#include <spdlog/spdlog.h>

#include "base/printable.h"
#include "cli/commands/commands.h"
#include "cli/commands/with_engine.h"
#include "engine/batch/trace_file.h"
#include "engine/catalog/one_model.h"
#include "link/mpi/mpi_world.h"
#include "store/files/destinations.h"

namespace stagepipe {
namespace {

void say_ready(const Service& service) {
  if (const std::optional<Address> grpc = service.grpc_address())
    spdlog::info("gRPC is at {}", grpc->authority());
  fmt::println("ready {}", service.address().url());
  std::fflush(stdout);
}

int serve_repository(const ServeCommand& command) {
  if (const std::optional<LaunchedAs> launch = mpi_launch()) {
    if (launch->rank > 0) return 0;
    fail(ErrorKind::invalid,
         "mpirun has one job, and each model of a repository needs its own; leave mpirun out, and "
         "run "
         "`stagepipe serve --model-repository {} --ranks {}`, with --hostfile FILE for other hosts",
         quote(command.repository.folder.string()), launch->rank_count.value_or(1));
  }
  Interrupts interrupts;
  Repository repository(command.repository, command.engine);
  Service service(repository, command.service, [&] { interrupts.request_drain(); });
  try {
    repository.start(interrupts.drain());
  } catch (const Error&) {
    if (interrupts.drain().stop_requested()) return 0;
    throw;
  }
  say_ready(service);
  interrupts.wait_for_drain();
  service.drain(interrupts.give_up());
  return 0;
}

int serve(const ServeCommand& command, Engine& engine, Interrupts& interrupts) {
  const Engine::Parts& parts = engine.parts();
  const HttpOptions& http = command.service.http;
  check_destinations(
      {command.trace}, parts.options.source, parts.options.plan(),
      {parts.options.hostfile, command.service.keys.file, http.tls_certificate, http.tls_key});
  TraceFile trace(command.trace);
  const auto wind_down = [&] { interrupts.request_drain(); };
  const std::stop_callback on_loss(parts.lost.get_token(), wind_down);
  OneModel catalog(engine);
  Service service(catalog, command.service, wind_down);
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
  say_ready(service);
  interrupts.wait_for_drain();
  service.drain(interrupts.give_up());
  trace.save(parts.pipeline);
  if (const std::optional<Error> loss = parts.pipeline.loss()) throw Error(*loss);
  return 0;
}

}  // namespace

int execute(const ServeCommand& command) {
  if (!command.repository.folder.empty()) return serve_repository(command);
  return with_engine(command.engine, std::bind_front(serve, std::cref(command)));
}

}  // namespace stagepipe
