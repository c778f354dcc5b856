#include "server/grpc/front.h"

#include <climits>

#include <dlfcn.h>

#include "base/build_id.h"
#include "base/json.h"
#include "base/text_file.h"
#include "engine/parts.h"
#include "server/grpc/inference_calls.h"
#include "server/grpc/messages.h"
#include "server/grpc/standard_calls.h"
#include "server/http/access.h"
#include "server/kserve/metadata.h"

namespace stagepipe {
namespace {

using SharedCall = std::shared_ptr<GrpcCall>;

// `handle` gets the request, and either throws or sees to it that the call finishes.
template <class Request, class Handle>
auto on_request(Handle handle) {
  return [handle](const SharedCall& call) {
    call->read([handle, call](const std::optional<GrpcMessage>& message) {
      try {
        Request request;
        parse_small(message, request);
        handle(request, call);
      } catch (const std::exception& exception) {
        finish_with(*call, exception);
      }
    });
  };
}

// The response is the one that HTTP's JSON stands for.
template <class Request, class Response, class Json>
auto from_document(Json json) {
  return on_request<Request>([json](const Request& request, const SharedCall& call) {
    Response response;
    from_json(json(request), response);
    call->write({Buffer(response.SerializeAsString())}, nullptr);
    call->finish(GrpcCode::ok, "");
  });
}

template <class Request>
auto changing(Catalog& catalog, void (Catalog::*change)(const std::string&, Catalog::OnDone&)) {
  return on_request<Request>([&catalog, change](const Request& request, const SharedCall& call) {
    for (const auto& [name, parameter] : request.parameters()) check_load_parameter(name);
    Catalog::OnDone on_done = [call](const std::optional<Error>& error) {
      if (error) return finish_with(*call, *error);
      call->write({}, nullptr);
      call->finish(GrpcCode::ok, "");
    };
    (catalog.*change)(request.model_name(), on_done);
  });
}

std::optional<Error> why_model_not_ready(const Catalog& catalog, const ModelName& model) try {
  return catalog.find(model)->parts().pipeline.why_not_ready();
} catch (const Error& error) {
  return error;
}

auto* open_transport_module() {
  const std::filesystem::path path = installation() / "lib/stagepipe/libgrpc_transport.so";
  void* const module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr)
    fail(ErrorKind::failed, "cannot load gRPC: {}; install stagepipe again", dlerror());
  return reinterpret_cast<decltype(&stagepipe_listen_for_grpc)>(
      dlsym(module, "stagepipe_listen_for_grpc"));
}

}  // namespace

GrpcFront::GrpcFront(Catalog& catalog, const Keys& keys, const HttpOptions& options)
    : catalog_(catalog), keys_(keys), address_(options.address) {
  address_.is_secure = !options.tls_certificate.empty();
  const auto queue_bytes = [&catalog] {
    return std::min<std::size_t>(catalog.request_pool().options().limit_bytes, 1UZ << 40U);
  };
  transport_.reset(open_transport_module()(
      {.address = address_.authority(),
       .certificate = address_.is_secure ? read_text_file(options.tls_certificate) : "",
       .key = address_.is_secure ? read_text_file(options.tls_key) : "",
       .max_message_bytes = std::min<std::size_t>({options.max_body_bytes, queue_bytes(), INT_MAX}),
       .max_buffered_bytes = [queue_bytes] { return queue_bytes() + 256_MiB; },
       .max_connections = options.max_connections,
       .handshake_seconds = options.client_timeout_seconds,
       .on_call = [this](const SharedCall& call) { take(call); }}));
  if (transport_->port == 0) {
    fail(
        ErrorKind::invalid,
        "cannot listen on {}; choose another address with --grpc-listen (port 0 picks a free port)",
        address_.authority());
  }
  address_.port = static_cast<std::uint16_t>(transport_->port);
}

std::map<std::string, GrpcFront::Handler> GrpcFront::make_handlers() {
  using namespace inference;
  const auto name_in = [](const auto& request) {
    return ModelName{request.name(), request.version()};
  };
  const auto runs_model = [this](auto serve) {
    return [this, serve](const SharedCall& call) {
      serve(catalog_, call, [this, &each = *call] { return checked_key(each); });
    };
  };
  const std::map<std::string, Handler> own{
      {"ServerLive", from_document<ServerLiveRequest, ServerLiveResponse>(
                         [](const auto&) { return R"({"live":true})"; })},
      {"ServerReady", from_document<ServerReadyRequest, ServerReadyResponse>([this](const auto&) {
         return readiness(std::nullopt, catalog_.why_not_ready());
       })},
      {"ModelReady",
       from_document<ModelReadyRequest, ModelReadyResponse>([this, name_in](const auto& request) {
         return readiness(std::nullopt, why_model_not_ready(catalog_, name_in(request)));
       })},
      {"ServerMetadata", from_document<ServerMetadataRequest, ServerMetadataResponse>(
                             [](const auto&) { return server_metadata(); })},
      {"ModelMetadata", from_document<ModelMetadataRequest, ModelMetadataResponse>(
                            [this, name_in](const auto& request) {
                              return model_metadata(catalog_, name_in(request));
                            })},
      {"ModelConfig",
       from_document<ModelConfigRequest, ModelConfigResponse>([this, name_in](const auto& request) {
         return fmt::format(R"({{"config":{}}})", model_config(*catalog_.find(name_in(request))));
       })},
      {"ModelStatistics", from_document<ModelStatisticsRequest, ModelStatisticsResponse>(
                              [this, name_in](const auto& request) {
                                return model_statistics(catalog_, name_in(request));
                              })},
      {"RepositoryIndex",
       from_document<RepositoryIndexRequest, RepositoryIndexResponse>([this](const auto& request) {
         return fmt::format(R"({{"models":{}}})", repository_index(catalog_, request.ready()));
       })},
      {"RepositoryModelLoad", changing<RepositoryModelLoadRequest>(catalog_, &Catalog::load)},
      {"RepositoryModelUnload", changing<RepositoryModelUnloadRequest>(catalog_, &Catalog::unload)},
      {"ModelInfer", runs_model(serve_infer)},
      {"ModelStreamInfer", runs_model(serve_stream)}};
  std::map<std::string, Handler> all{
      {"/grpc.health.v1.Health/Check",
       [this](const SharedCall& call) { serve_health(catalog_, call, false); }},
      {"/grpc.health.v1.Health/Watch",
       [this](const SharedCall& call) { serve_health(catalog_, call, true); }},
      {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", serve_reflection},
      {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", serve_reflection}};
  for (const auto& [name, handler] : own) all["/inference.GRPCInferenceService/" + name] = handler;
  return all;
}

std::string GrpcFront::checked_key(const GrpcCall& call) const {
  const HttpRequest request{.headers = call.headers};
  check_key(request, keys_, {"*"});  // No web page can make a browser speak gRPC.
  return offered_key(request);
}

void GrpcFront::take(const SharedCall& call) const {
  const std::string& method = call->method;
  try {
    if (!method.starts_with("/grpc.health.") && !method.ends_with("Live") &&
        !method.ends_with("Ready"))
      std::ignore = checked_key(*call);
    const auto handler = handlers_.find(method);
    if (handler == handlers_.end())
      fail(ErrorKind::unsupported, "there is no call {}; reflection lists them", quote(method));
    handler->second(call);
  } catch (const std::exception& exception) {
    finish_with(*call, exception);
  }
}

}  // namespace stagepipe
