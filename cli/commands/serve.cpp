#include <spdlog/spdlog.h>

#include "base/host.h"
#include "base/printable.h"
#include "engine/keys.h"
#include "cli/commands/commands.h"
#include "store/files/destinations.h"
#include "engine/launch.h"
#include "engine/batch/trace_file.h"

namespace stagepipe {
namespace {

std::string model_name(const ServeCommand& command) {
  const std::string name = command.service.model_name.empty()
                               ? printable(command.pipeline.plan.name)
                               : command.service.model_name;
  if (name != printable(name) || name.contains('/') || name == "stats") {
    fail(ErrorKind::invalid,
         "{} cannot name a model in a URL; give another --name, without slashes or control "
         "characters",
         quote(name));
  }
  return name;
}

Service::Options service_options(const ServeCommand& command) {
  Service::Options options = command.service;
  options.model_name = model_name(command);
  options.access.api_keys = find_api_keys(command.api_key_file);
  options.access.allowed_hosts.insert(options.access.allowed_hosts.end(),
                                      {options.http.address.host, describe_host().name()});
  if (options.http.address.is_secure && options.http.tls_certificate.empty())
    fail(ErrorKind::invalid, "an https:// address needs --tls-cert and --tls-key");
  if (is_loopback(options.http.address)) return options;
  if (options.access.api_keys.empty() && !command.allow_unauthenticated) {
    fail(ErrorKind::invalid,
         "anyone who can reach {} could use and stop this server; give it a key with "
         "--api-key-file or STAGEPIPE_API_KEY, or add --allow-unauthenticated",
         options.http.address.host);
  }
  if (!options.access.api_keys.empty() && options.http.tls_certificate.empty() &&
      !command.allow_unencrypted) {
    fail(ErrorKind::invalid,
         "the API key would cross the network to {} in the clear; give --tls-cert and --tls-key, "
         "or --allow-unencrypted if a proxy or the network encrypts it",
         options.http.address.host);
  }
  return options;
}

int serve(ServeCommand& command, Job& job, Interrupts& interrupts) {
  const Service::Options options = service_options(command);
  check_destinations({command.trace}, command.source, command.pipeline.plan,
                     {command.launch.hostfile, command.api_key_file, options.http.tls_certificate,
                      options.http.tls_key});
  TraceFile trace(command.trace, command.pipeline);
  const auto wind_down = [&] { interrupts.request_drain(); };
  Pipeline pipeline(job, command.pipeline, wind_down);
  Service service(pipeline, options, wind_down);
  try {
    pipeline.start(interrupts.drain());
  } catch (const Error& error) {
    if (interrupts.drain().stop_requested() && !pipeline.loss()) return 0;
    throw pipeline.loss().value_or(error);
  }
  spdlog::info("serving {} at {}/v2/models/{}", quote(options.model_name), service.address().url(),
               options.model_name);
  fmt::println("ready {}", service.address().url());
  std::fflush(stdout);
  interrupts.wait_for_drain();
  service.drain(interrupts.give_up());
  trace.save(pipeline);
  if (const std::optional<Error> loss = pipeline.loss()) throw Error(*loss);
  return 0;
}

}  // namespace

int execute(ServeCommand command) {
  return with_ranks(
      command.launch, command.source, command.pipeline.plan,
      [&](Job& job, Interrupts& interrupts) { return serve(command, job, interrupts); });
}

}  // namespace stagepipe
