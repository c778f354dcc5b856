#include "store/hub/transfer.h"

#include <cctype>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <filesystem>
#include <memory>

#include <curl/curl.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/pause.h"
#include "base/words.h"

namespace stagepipe {
namespace {

struct Progress {
  CURL* curl = nullptr;
  const Transfer* transfer = nullptr;
  std::stop_token stop;
  Transfer::Answer answer;
  std::exception_ptr thrown;
};

std::size_t on_header(const char* data, std::size_t /*one*/, std::size_t count,
                      Progress* progress) {
  const std::string_view line(data, count);
  if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
    progress->answer.headers.emplace(lowercase(line.substr(0, colon)),
                                     trim(line.substr(colon + 1)));
  } else if (line.starts_with("HTTP/")) {
    // These were about a redirect's own body.
    progress->answer.headers.erase("content-length");
    progress->answer.headers.erase("etag");
  }
  return count;
}

std::size_t on_body(const char* data, std::size_t /*one*/, std::size_t count, Progress* progress) {
  long status = 0;
  curl_easy_getinfo(progress->curl, CURLINFO_RESPONSE_CODE, &status);
  try {
    if (status == 200 || status == 206) progress->transfer->take(status, {data, count});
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

Transfer::Answer Transfer::perform(const std::stop_token& stop) const {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  Progress progress{.curl = curl.get(), .transfer = this, .stop = stop};
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "stagepipe/" STAGEPIPE_VERSION);
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOBODY, take ? 0L : 1L);
  set(CURLOPT_CONNECTTIMEOUT, timeout_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, timeout_seconds);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_HEADERFUNCTION, on_header);
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_XFERINFOFUNCTION, on_tick);
  for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
    set(data, &progress);
  if (from_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", from_byte).c_str());
  if (!token.empty()) {
    set(CURLOPT_HTTPAUTH, static_cast<long>(CURLAUTH_BEARER));
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  // libcurl's own path is wrong in an installation that has been moved.
  std::error_code missing;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", missing).parent_path() / "../ssl/cacert.pem";
  if (std::filesystem::exists(beside, missing)) set(CURLOPT_CAINFO, beside.c_str());
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const char* bundle = std::getenv(variable); bundle != nullptr && *bundle != '\0')
      set(CURLOPT_CAINFO, bundle);
  }

  const CURLcode code = curl_easy_perform(curl.get());
  if (progress.thrown) std::rethrow_exception(progress.thrown);
  if (stop.stop_requested())
    fail(ErrorKind::failed, "interrupted; the download will go on from here next time");
  if (code == CURLE_OK)
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &progress.answer.status);
  else
    progress.answer.failure = curl_easy_strerror(code);
  return progress.answer;
}

std::optional<std::chrono::seconds> Transfer::Answer::retry_after() const {
  const auto header = headers.find("retry-after");
  if (header == headers.end()) return std::nullopt;
  if (const auto seconds = parse_number<std::uint32_t>(header->second))
    return std::chrono::seconds(*seconds);
  const std::time_t date = curl_getdate(header->second.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return std::chrono::seconds(std::max<std::time_t>(date - std::time(nullptr), 0));
}

bool wait_for_hub(const Transfer::Answer& answer, std::chrono::seconds time,
                  const std::stop_token& stop) {
  const bool waits = time <= std::chrono::minutes(5);
  spdlog::warn("the Hub answers {}; {} again in {} s", answer.status, waits ? "trying" : "try",
               time.count());
  if (waits) pause_for(time, stop);
  throw_if_stopped(stop);
  return waits;
}

std::string escape_url_path(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || std::string_view("/-._~").contains(letter);
    escaped += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace stagepipe
