#include "server/client/server_client.h"

#include <memory>

#include <curl/curl.h>
#include <simdjson.h>

#include "base/error.h"
#include "base/printable.h"
#include "engine/keys.h"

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
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  std::string body;
  set(CURLOPT_URL, (address.url() + target).c_str());
  set(CURLOPT_CUSTOMREQUEST, method);
  set(CURLOPT_PROXY, "");
  set(CURLOPT_TIMEOUT, static_cast<long>(timeout.count()));
  set(CURLOPT_WRITEDATA, &body);
  set(
      CURLOPT_WRITEFUNCTION,
      +[](const char* bytes, std::size_t /*one*/, std::size_t count, void* text) {
        static_cast<std::string*>(text)->append(bytes, count);
        return count;
      });
  if (!tls_ca.empty()) set(CURLOPT_CAINFO, tls_ca.c_str());
  if (const auto keys = find_api_keys(api_key_file); !keys.empty()) {
    const std::string& key = keys.front();
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, key.c_str());
  }

  const CURLcode result = curl_easy_perform(curl.get());
  if (result == CURLE_PEER_FAILED_VERIFICATION)
    fail(ErrorKind::failed,
         "the certificate of {} is not trusted for that name; give it, or its authority's, with "
         "--tls-ca",
         address.url());
  if (result != CURLE_OK)
    fail(ErrorKind::unavailable, "no server answers at {}: {}; give its address with --url",
         address.url(), curl_easy_strerror(result));
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status == 401)
    fail(ErrorKind::failed,
         "{} wants its API key; give it with --api-key-file or STAGEPIPE_API_KEY", address.url());
  if (status != 200)
    fail(ErrorKind::failed, "{} answered {}: {}{}", address.url(), status, reason_in(body),
         status == 503 ? "; try again shortly" : "");
  return body;
}

}  // namespace stagepipe
