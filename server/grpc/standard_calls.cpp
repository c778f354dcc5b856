#include "server/grpc/standard_calls.h"

#include <google/protobuf/descriptor.pb.h>

#include "engine/parts.h"
#include "server/grpc/health.pb.h"
#include "server/grpc/messages.h"
#include "server/grpc/reflection.pb.h"

namespace stagepipe {
namespace {

using Health = grpc::health::v1::HealthCheckResponse;

Health::ServingStatus health_of(const Catalog& catalog, const std::string& service) try {
  const bool is_server = service.empty() || service == "inference.GRPCInferenceService";
  const std::optional<Error> why_not =
      is_server ? catalog.why_not_ready()
                : catalog.find({service})->parts().pipeline.why_not_ready();
  return why_not ? Health::NOT_SERVING : Health::SERVING;
} catch (const Error& error) {
  return error.kind() == ErrorKind::not_found ? Health::SERVICE_UNKNOWN : Health::NOT_SERVING;
}

void write_health(GrpcCall& call, Health::ServingStatus status) {
  Health response;
  response.set_status(status);
  call.write({Buffer(response.SerializeAsString())}, nullptr);
}

void watch_health(const Catalog& catalog, const std::shared_ptr<GrpcCall>& call,
                  const std::string& service, Health::ServingStatus told) {
  const Health::ServingStatus now = health_of(catalog, service);
  if (now != told) write_health(*call, now);
  call->after(std::chrono::milliseconds(250),
              [&catalog, call, service, now] { watch_health(catalog, call, service, now); });
}

reflection::Response reflect(const reflection::Request& request) {
  reflection::Response response;
  *response.mutable_original_request() = request;
  for (const auto* file :
       {inference::ModelInferRequest::descriptor()->file(), Health::descriptor()->file()}) {
    if (request.has_list_services())
      response.mutable_list_services_response()->add_service()->set_name(
          file->service(0)->full_name());
    if (request.file_by_filename() != file->name() &&
        file->pool()->FindFileContainingSymbol(request.file_containing_symbol()) != file)
      continue;
    google::protobuf::FileDescriptorProto described;
    file->CopyTo(&described);
    file->CopyJsonNameTo(&described);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        described.SerializeAsString());
  }
  if (response.answer_case() == reflection::Response::ANSWER_NOT_SET)
    response.mutable_error_response()->set_error_code(std::to_underlying(GrpcCode::not_found));
  return response;
}

}  // namespace

void serve_health(const Catalog& catalog, const std::shared_ptr<GrpcCall>& call, bool watches) {
  call->read([&catalog, call, watches](const std::optional<GrpcMessage>& message) {
    try {
      grpc::health::v1::HealthCheckRequest request;
      parse_small(message, request);
      if (watches) return watch_health(catalog, call, request.service(), Health::UNKNOWN);
      const Health::ServingStatus status = health_of(catalog, request.service());
      if (status == Health::SERVICE_UNKNOWN)
        fail(ErrorKind::not_found, "there is no such service or model");
      write_health(*call, status);
      call->finish(GrpcCode::ok, "");
    } catch (const std::exception& exception) {
      finish_with(*call, exception);
    }
  });
}

void serve_reflection(const std::shared_ptr<GrpcCall>& call) {
  call->read([call](const std::optional<GrpcMessage>& message) {
    if (!message) return call->finish(GrpcCode::ok, "");
    try {
      reflection::Request request;
      parse_small(message, request);
      call->write({Buffer(reflect(request).SerializeAsString())},
                  [call] { serve_reflection(call); });
    } catch (const std::exception& exception) {
      finish_with(*call, exception);
    }
  });
}

}  // namespace stagepipe
