#pragma once

#include "engine/catalog/catalog.h"
#include "server/grpc/transport.h"

// The two calls that run a model. `check_key` throws if the caller's key is not, or no longer,
// accepted; and otherwise gives it.
namespace stagepipe {

using CheckKey = std::function<std::string()>;

void serve_infer(Catalog& catalog, const std::shared_ptr<GrpcCall>& call, CheckKey check_key);
void serve_stream(Catalog& catalog, const std::shared_ptr<GrpcCall>& call, CheckKey check_key);

}  // namespace stagepipe
