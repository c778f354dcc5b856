#pragma once

#include "engine/catalog/catalog.h"
#include "engine/keys.h"
#include "server/grpc/transport.h"
#include "server/http/server.h"

namespace stagepipe {

// Models behind gRPC: KServe v2 with Triton's extensions, health and reflection.
class GrpcFront {
 public:
  // Listens at once, with HTTP's certificate and limits. Throws `invalid`.
  GrpcFront(Catalog& catalog, const Keys& keys, const HttpOptions& options);

  // With the real port, if 0 was asked for.
  [[nodiscard]] const Address& address() const { return address_; }

 private:
  using Handler = std::function<void(const std::shared_ptr<GrpcCall>&)>;

  [[nodiscard]] std::map<std::string, Handler> make_handlers();
  [[nodiscard]] std::string checked_key(const GrpcCall& call) const;
  void take(const std::shared_ptr<GrpcCall>& call) const;

  Catalog& catalog_;
  const Keys& keys_;
  Address address_;
  std::map<std::string, Handler> handlers_ = make_handlers();  // By method.
  std::unique_ptr<GrpcTransport> transport_;
};

}  // namespace stagepipe
