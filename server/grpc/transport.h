#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "stagepipe/buffer.h"

// libgrpc, as messages of bytes. It is a module that only a server with --grpc-listen opens: every
// rank runs the same program, and would otherwise pay for it in memory.
namespace stagepipe {

using GrpcMessage = std::vector<Buffer>;  // In pieces.

enum class GrpcCode : std::uint8_t {
  ok = 0,
  cancelled = 1,
  invalid_argument = 3,
  deadline_exceeded = 4,
  not_found = 5,
  permission_denied = 7,
  resource_exhausted = 8,
  unimplemented = 12,
  internal = 13,
  unavailable = 14,
  unauthenticated = 16,
};

// One call, of any kind. Thread-safe. Once it has finished or its client has left, nothing happens.
class GrpcCall {
 public:
  using OnMessage = std::move_only_function<void(std::optional<GrpcMessage>)>;

  GrpcCall() = default;
  virtual ~GrpcCall() = default;
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  // One at a time. Nothing if the client sends no more.
  virtual void read(OnMessage on_message) = 0;
  // `on_written` may be null.
  virtual void write(GrpcMessage message, std::move_only_function<void()> on_written) = 0;
  // After the messages that wait.
  virtual void finish(GrpcCode code, const std::string& message) = 0;
  // One at a time.
  virtual void after(std::chrono::milliseconds time, std::function<void()> task) = 0;

  std::string method;  // "/package.Service/Name".
  std::map<std::string, std::string> headers;
  std::stop_token client_left;  // Also at its deadline.
};

// Its destructor gives unwritten replies some seconds, then ends every call.
class GrpcTransport {
 public:
  struct Options {
    std::string address;
    std::string certificate;  // Both in PEM form. Empty: no TLS.
    std::string key;
    std::size_t max_message_bytes = 0;
    std::function<std::size_t()> max_buffered_bytes;  // It shrinks once a model is planned.
    std::size_t max_connections = 0;
    double handshake_seconds = 0;
    std::function<void(std::shared_ptr<GrpcCall>)> on_call;
  };

  GrpcTransport() = default;
  virtual ~GrpcTransport() = default;
  GrpcTransport(const GrpcTransport&) = delete;
  GrpcTransport& operator=(const GrpcTransport&) = delete;

  int port = 0;  // 0 if it cannot listen.
};

}  // namespace stagepipe

// The module's one symbol. The caller owns the result.
extern "C" [[gnu::visibility("default")]] stagepipe::GrpcTransport* stagepipe_listen_for_grpc(
    const stagepipe::GrpcTransport::Options& options);
