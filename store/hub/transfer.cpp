#include "store/hub/transfer.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/pause.h"
#include "base/words.h"
#include "store/net/curl.h"

namespace stagepipe {

Transfer::Answer Transfer::perform(const std::stop_token& stop) const {
  Curl curl(url, token);
  curl.set(CURLOPT_FOLLOWLOCATION, 1L);
  curl.set(CURLOPT_NOBODY, take ? 0L : 1L);
  curl.set(CURLOPT_CONNECTTIMEOUT, timeout_seconds);
  curl.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(CURLOPT_LOW_SPEED_TIME, timeout_seconds);
  if (from_byte > 0) curl.set(CURLOPT_RANGE, fmt::format("{}-", from_byte).c_str());
  const CURLcode code = curl.perform(
      [&](std::string_view piece) {
        if (curl.status() == 200 || curl.status() == 206) take(curl.status(), piece);
      },
      stop);
  if (stop.stop_requested())
    fail(ErrorKind::failed, "interrupted; the download will go on from here next time");
  if (code != CURLE_OK) return {.failure = curl_easy_strerror(code)};

  // For a large file the Hub redirects, and describes the file in that answer.
  const auto described = [&](const char* linked, const char* own) {
    return curl.first_header(linked).value_or(curl.header(own).value_or(""));
  };
  std::string etag = described("x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return {.status = curl.status(),
          .retry_after = curl.retry_after(),
          .commit = curl.first_header("x-repo-commit").value_or(""),
          .etag = etag,
          .bytes = parse_number<std::uint64_t>(described("x-linked-size", "content-length"))};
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

}  // namespace stagepipe
