#include "server/client/server_client.h"

#include <simdjson.h>

#include "base/error.h"
#include "base/printable.h"
#include "engine/keys.h"
#include "store/net/curl.h"

namespace stagepipe {

namespace {

void exchange(const ServerClient& server, const std::string& target,
              const std::function<void(Curl&)>& set_up,
              const std::function<void(std::string_view)>& take, const std::stop_token& stop) {
  const std::string url = server.address.url();
  const std::vector<std::string> keys = find_api_keys(server.api_key_file);
  Curl curl(url + target, keys.empty() ? "" : keys.front());
  curl.set(CURLOPT_PROXY, "");
  if (!server.tls_ca.empty()) curl.set(CURLOPT_CAINFO, server.tls_ca.c_str());
  set_up(curl);
  std::string refusal;
  const CURLcode result = curl.perform(
      [&](std::string_view piece) { curl.status() == 200 ? take(piece) : void(refusal += piece); },
      stop);
  if (stop.stop_requested()) return;
  if (result == CURLE_PEER_FAILED_VERIFICATION)
    fail(ErrorKind::failed,
         "the certificate of {} is not trusted for that name; give it, or its authority's, with "
         "--tls-ca",
         url);
  if (result != CURLE_OK)
    fail(ErrorKind::unavailable, "no server answers at {}: {}; give its address with --url", url,
         curl_easy_strerror(result));
  const long status = curl.status();
  if (status == 401)
    fail(ErrorKind::failed,
         "{} wants its API key; give it with --api-key-file or STAGEPIPE_API_KEY", url);
  if (status != 200)
    fail(ErrorKind::failed, "{} answered {}: {}{}", url, status, reason_in(refusal),
         status == 503 ? "; try again shortly" : "");
}

}  // namespace

std::string reason_in(const std::string& body) {
  simdjson::dom::parser parser;
  const auto error = parser.parse(body)["error"];
  std::string_view reason;
  if (error.get(reason) != simdjson::SUCCESS && error["message"].get(reason) != simdjson::SUCCESS)
    reason = body;
  return printable(reason.substr(0, 500));
}

std::string ServerClient::call(const char* method, const std::string& target,
                               std::chrono::seconds timeout) const {
  std::string body;
  const auto set_up = [&](Curl& curl) {
    curl.set(CURLOPT_CUSTOMREQUEST, method);
    curl.set(CURLOPT_TIMEOUT, static_cast<long>(timeout.count()));
  };
  exchange(*this, target, set_up, [&](std::string_view piece) { body += piece; }, {});
  return body;
}

void ServerClient::post(const std::string& target, const std::string& json,
                        const std::function<void(std::string_view)>& take,
                        const std::stop_token& stop) const {
  exchange(
      *this, target, [&](Curl& curl) { curl.set(CURLOPT_POSTFIELDS, json.c_str()); }, take, stop);
}

}  // namespace stagepipe
