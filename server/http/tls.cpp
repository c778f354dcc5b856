#include "server/http/tls.h"

#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"

namespace stagepipe {
namespace {

namespace asio = boost::asio;

class OpenSslStream final : public TlsStream {
 public:
  OpenSslStream(asio::ip::tcp::socket& socket, asio::ssl::context& context)
      : stream_(socket, context) {}

  asio::awaitable<void> handshake() override {
    return stream_.async_handshake(asio::ssl::stream_base::server, asio::use_awaitable);
  }
  asio::awaitable<std::size_t> read_some(asio::mutable_buffer room) override {
    return stream_.async_read_some(room, asio::use_awaitable);
  }
  asio::awaitable<std::size_t> write_some(std::span<const asio::const_buffer> bytes) override {
    return stream_.async_write_some(bytes, asio::use_awaitable);
  }
  std::size_t write_now(asio::const_buffer bytes) override {
    boost::system::error_code ignored;
    return stream_.write_some(bytes, ignored);
  }

 private:
  asio::ssl::stream<asio::ip::tcp::socket&> stream_;
};

}  // namespace

struct TlsServer::Context {
  asio::ssl::context ssl{asio::ssl::context::tls_server};
};

TlsServer::TlsServer(const std::filesystem::path& certificate, const std::filesystem::path& key)
    : context_(std::make_shared<Context>()) {
  asio::ssl::context& ssl = context_->ssl;
  SSL_CTX_set_min_proto_version(ssl.native_handle(), TLS1_2_VERSION);
  ssl.set_password_callback(
      [](std::size_t, asio::ssl::context::password_purpose) { return std::string(); });
  bool has_certificate = false;
  try {
    ssl.use_certificate_chain(asio::buffer(read_text_file(certificate)));
    has_certificate = true;
    ssl.use_private_key(asio::buffer(read_text_file(key)), asio::ssl::context::pem);
    if (SSL_CTX_check_private_key(ssl.native_handle()) == 1) return;
  } catch (const boost::system::system_error&) {
    if (!has_certificate)
      fail(ErrorKind::invalid, "--tls-cert: {} is not a certificate in PEM form",
           quote(certificate.string()));
  }
  fail(ErrorKind::invalid,
       "--tls-key: {} is not that certificate's key, in PEM form and without a password",
       quote(key.string()));
}

std::unique_ptr<TlsStream> TlsServer::wrap(asio::ip::tcp::socket& socket) const {
  return std::make_unique<OpenSslStream>(socket, context_->ssl);
}

}  // namespace stagepipe
