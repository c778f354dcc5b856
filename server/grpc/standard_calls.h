#pragma once

#include "engine/catalog/catalog.h"
#include "server/grpc/transport.h"

// gRPC's own services.
namespace stagepipe {

// Check, or with `watches`, Watch. A service is the server, or a model's name.
void serve_health(const Catalog& catalog, const std::shared_ptr<GrpcCall>& call, bool watches);

void serve_reflection(const std::shared_ptr<GrpcCall>& call);

}  // namespace stagepipe
