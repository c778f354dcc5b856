#include "server/client/server_client.h"

#include <simdjson.h>

#include "base/error.h"
#include "base/printable.h"
#include "engine/keys.h"
#include "store/curl.h"

namespace stagepipe {

namespace {

std::string reason_in(const std::string& body) {
  simdjson::dom::parser parser;
  std::string_view reason;
  if (parser.parse(body)["error"].get(reason) != simdjson::SUCCESS) reason = body;
  return printable(reason.substr(0, 500));
}

}  // namespace

std::string ServerClient::call(const char* method, const std::string& target,
                               std::chrono::seconds timeout) const {
  const std::vector<std::string> keys = find_api_keys(api_key_file);
  Curl curl(address.url() + target, keys.empty() ? "" : keys.front());
  curl.set(CURLOPT_CUSTOMREQUEST, method);
  curl.set(CURLOPT_PROXY, "");
  curl.set(CURLOPT_TIMEOUT, static_cast<long>(timeout.count()));
  if (!tls_ca.empty()) curl.set(CURLOPT_CAINFO, tls_ca.c_str());
  std::string body;
  const CURLcode result = curl.perform([&](std::string_view piece) { body += piece; }, {});
  if (result == CURLE_PEER_FAILED_VERIFICATION)
    fail(ErrorKind::failed,
         "the certificate of {} is not trusted for that name; give it, or its authority's, with "
         "--tls-ca",
         address.url());
  if (result != CURLE_OK)
    fail(ErrorKind::unavailable, "no server answers at {}: {}; give its address with --url",
         address.url(), curl_easy_strerror(result));
  const long status = curl.status();
  if (status == 401)
    fail(ErrorKind::failed,
         "{} wants its API key; give it with --api-key-file or STAGEPIPE_API_KEY", address.url());
  if (status != 200)
    fail(ErrorKind::failed, "{} answered {}: {}{}", address.url(), status, reason_in(body),
         status == 503 ? "; try again shortly" : "");
  return body;
}

}  // namespace stagepipe
