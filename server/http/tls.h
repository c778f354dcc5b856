#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>

namespace stagepipe {

// The encrypted side of a socket, which must outlive it. Failures are Boost's system errors.
class TlsStream {
 public:
  virtual ~TlsStream() = default;
  virtual boost::asio::awaitable<void> handshake() = 0;
  virtual boost::asio::awaitable<std::size_t> read_some(boost::asio::mutable_buffer room) = 0;
  virtual boost::asio::awaitable<std::size_t> write_some(
      std::span<const boost::asio::const_buffer> bytes) = 0;
  // For a few bytes, when the socket has room and nothing else is under way. 0 if it fails.
  virtual std::size_t write_now(boost::asio::const_buffer bytes) = 0;
};

// TLS 1.2 and later, with one certificate.
class TlsServer {
 public:
  // Both are PEM files. Throws `invalid`.
  TlsServer(const std::filesystem::path& certificate, const std::filesystem::path& key);

  [[nodiscard]] std::unique_ptr<TlsStream> wrap(boost::asio::ip::tcp::socket& socket) const;

 private:
  struct Context;
  std::shared_ptr<Context> context_;
};

}  // namespace stagepipe
