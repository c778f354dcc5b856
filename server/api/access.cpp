#include "server/api/access.h"

#include <algorithm>
#include <array>

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/printable.h"
#include "base/sha256.h"
#include "base/words.h"

namespace stagepipe {
namespace {

// Following a link to the dashboard is the one thing that another site may make a browser do.
bool is_from_another_site(const HttpRequest& request) {
  const std::string_view origin = request.header("origin");
  const std::size_t slashes = origin.find("//");
  if (!origin.empty() &&
      (slashes == std::string_view::npos ||
       lowercase(origin.substr(slashes + 2)) != lowercase(request.header("host"))))
    return true;
  const bool opens_dashboard = request.method == "GET" && request.target == "/" &&
                               request.header("sec-fetch-dest") == "document";
  return request.header("sec-fetch-site").ends_with("-site") && !opens_dashboard;
}

// Another site could point a name of its own at us, and would then count as our origin. It cannot
// own an address, a name without a dot, or one in these domains.
bool is_our_name(std::string_view header, const AccessOptions& options) {
  constexpr std::array private_domains{".localhost", ".local", ".internal", ".svc"};
  std::string name = lowercase(header.substr(0, header.find(':')));
  if (name.ends_with('.')) name.pop_back();
  return name.starts_with('[') || !name.contains('.') ||
         name.find_first_not_of("0123456789.") == std::string::npos ||
         std::ranges::any_of(private_domains,
                             [&](const char* domain) { return name.ends_with(domain); }) ||
         std::ranges::any_of(options.allowed_hosts, [&](const std::string& allowed) {
           return allowed == "*" || lowercase(allowed) == name;
         });
}

// In a time that tells nothing of the key.
bool are_equal(std::string_view one, std::string_view other) {
  const auto digest = [](std::string_view text) {
    Sha256 hash;
    hash.add(text);
    return hash.finish();
  };
  return CRYPTO_memcmp(digest(one).data(), digest(other).data(), 64) == 0;
}

}  // namespace

std::string offered_key(const HttpRequest& request) {
  const std::string_view header = trim(request.header("authorization"));
  const std::string scheme = lowercase(header.substr(0, header.find(' ')));
  const std::string_view token = trim(header.substr(scheme.size()));
  if (scheme == "bearer") return std::string(token);
  if (scheme != "basic") return std::string(request.header("x-api-key"));
  std::string pair(token.size() + 1, '\0');
  EVP_DecodeBlock(reinterpret_cast<unsigned char*>(pair.data()),
                  reinterpret_cast<const unsigned char*>(token.data()),
                  static_cast<int>(token.size()));
  pair.resize(pair.find('\0'));
  return pair.substr(pair.find(':') + 1);
}

std::optional<HttpReply> check_access(const HttpRequest& request, const AccessOptions& options,
                                      bool is_health) {
  if (is_from_another_site(request))
    return error_reply({ErrorKind::invalid, "a web page from another site may not use this server"},
                       403);
  if (is_health) return std::nullopt;
  if (options.api_keys.empty()) {
    if (is_our_name(request.header("host"), options)) return std::nullopt;
    return error_reply(
        {ErrorKind::invalid, fmt::format("this server does not go by the name {}; start it with "
                                         "--allow-host, or with an API key",
                                         quote(request.header("host")))},
        403);
  }
  const std::string offered = offered_key(request);
  if (std::ranges::any_of(options.api_keys,
                          [&](const std::string& key) { return are_equal(offered, key); }))
    return std::nullopt;
  HttpReply reply = error_reply(
      {ErrorKind::invalid, "the API key is missing or wrong; send it as Authorization: Bearer KEY"},
      401);
  reply.headers.emplace_back("WWW-Authenticate", R"(Basic realm="stagepipe", charset="UTF-8")");
  return reply;
}

}  // namespace stagepipe
