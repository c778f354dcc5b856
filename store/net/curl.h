#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <curl/curl.h>

namespace stagepipe {

// One HTTP request, with the set-up that all of ours share.
class Curl {
 public:
  // `token` may be empty, and is not sent on to another host.
  Curl(const std::string& url, const std::string& token);

  void set(CURLoption option, auto value) { curl_easy_setopt(handle_.get(), option, value); }

  // `take` gets each piece of the body, and what it throws is passed on. `stop` gives
  // CURLE_ABORTED_BY_CALLBACK.
  [[nodiscard]] CURLcode perform(const std::function<void(std::string_view)>& take,
                                 const std::stop_token& stop);

  [[nodiscard]] long status() const;
  // From the last answer; and from the first that has it, along the redirects.
  [[nodiscard]] std::optional<std::string> header(const char* name) const;
  [[nodiscard]] std::optional<std::string> first_header(const char* name) const;
  [[nodiscard]] std::optional<std::chrono::seconds> retry_after() const;

 private:
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace stagepipe
