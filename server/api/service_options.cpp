#include "server/api/service_options.h"

namespace stagepipe {

Option key_file_option(std::filesystem::path& file) {
  return path_option(
      "--api-key-file", "FILE", file,
      "A file that holds the server's keys, one a line. Default: $STAGEPIPE_API_KEY");
}

Options service_options(Service::Options& service) {
  HttpOptions& http = service.http;
  return {
      {"--listen", "HOST:PORT",
       [&](const std::string& text) { http.address = Address::parse(text, 8000); },
       "Port 0 picks a free one. Default: 127.0.0.1:8000"},
      {"--grpc-listen", "HOST:PORT",
       [&](const std::string& text) { service.grpc_address = Address::parse(text, 8001, 8001); },
       "Also speak gRPC there. Default: nowhere"},
      key_file_option(service.keys.file),
      flag_option(
          "--allow-unauthenticated", [&] { service.keys.allow_unauthenticated = true; },
          "Listen beyond loopback without a key"),
      flag_option(
          "--allow-unencrypted", [&] { service.keys.allow_unencrypted = true; },
          "Take a key beyond loopback without TLS, where something else encrypts"),
      {"--allow-host", "NAME",
       [&](const std::string& text) { service.allowed_hosts.push_back(text); },
       "A further DNS name that a server without a key goes by, or *"},
      path_option("--tls-cert", "FILE", http.tls_certificate,
                  "Speak TLS, with this PEM certificate chain"),
      path_option("--tls-key", "FILE", http.tls_key, "And this PEM key"),
      bytes_option("--max-body-bytes", http.max_body_bytes, "The largest request, uncompressed"),
      number_option("--max-connections", http.max_connections, 1UZ, 1'000'000UZ,
                    fmt::format("More get 503. Default: {}", http.max_connections)),
      seconds_option("--client-timeout", http.client_timeout_seconds, 0.1,
                     "For a request's header, and for each 64 KiB of its body")};
}

}  // namespace stagepipe
