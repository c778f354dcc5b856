#include "store/net/curl.h"

#include <cstdlib>
#include <exception>

#include "base/build_id.h"

namespace stagepipe {
namespace {

struct Progress {
  const std::function<void(std::string_view)>& take;
  std::stop_token stop;
  std::exception_ptr thrown;
};

std::size_t on_body(const char* data, std::size_t /*one*/, std::size_t count, Progress* progress) {
  try {
    progress->take({data, count});
    return count;
  } catch (...) {
    progress->thrown = std::current_exception();
    return 0;
  }
}

int on_tick(Progress* progress, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*to_send*/,
            curl_off_t /*sent*/) {
  return progress->stop.stop_requested() ? 1 : 0;
}

}  // namespace

Curl::Curl(const std::string& url, const std::string& token) {
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "stagepipe/" STAGEPIPE_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  if (!token.empty()) {
    set(CURLOPT_HTTPAUTH, static_cast<long>(CURLAUTH_BEARER));
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  // libcurl's own path is wrong in an installation that has been moved.
  const std::filesystem::path beside = installation() / "ssl/cacert.pem";
  if (std::error_code missing; std::filesystem::exists(beside, missing))
    set(CURLOPT_CAINFO, beside.c_str());
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const char* bundle = std::getenv(variable); bundle != nullptr && *bundle != '\0')
      set(CURLOPT_CAINFO, bundle);
  }
}

CURLcode Curl::perform(const std::function<void(std::string_view)>& take,
                       const std::stop_token& stop) {
  Progress progress{take, stop};
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_WRITEDATA, &progress);
  set(CURLOPT_XFERINFOFUNCTION, on_tick);
  set(CURLOPT_XFERINFODATA, &progress);
  set(CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(handle_.get());
  set(CURLOPT_NOPROGRESS, 1L);
  if (progress.thrown) std::rethrow_exception(progress.thrown);
  return code;
}

long Curl::status() const {
  long status = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::optional<std::string> Curl::header(const char* name) const {
  curl_header* found = nullptr;
  if (curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK)
    return std::nullopt;
  return found->value;
}

std::optional<std::string> Curl::first_header(const char* name) const {
  curl_header* found = nullptr;
  CURLHcode code = CURLHE_MISSING;
  for (int request = 0; code == CURLHE_MISSING; ++request)
    code = curl_easy_header(handle_.get(), name, 0, CURLH_HEADER, request, &found);
  return code == CURLHE_OK ? std::optional<std::string>(found->value) : std::nullopt;
}

std::optional<std::chrono::seconds> Curl::retry_after() const {
  if (!header("retry-after")) return std::nullopt;
  curl_off_t seconds = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_RETRY_AFTER, &seconds);
  return std::chrono::seconds(seconds);
}

}  // namespace stagepipe
