#include "server/http/access.h"

#include <algorithm>
#include <array>

#include <boost/url/parse.hpp>
#include <openssl/evp.h>

#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {
namespace {

// Another site could point a name of its own at us, and would then count as our origin. It cannot
// own an address, a name without a dot, or one in these domains.
bool is_our_name(std::string_view header, const std::vector<std::string>& names) {
  constexpr std::array private_domains{".localhost", ".local", ".internal", ".svc"};
  const auto authority = boost::urls::parse_authority(header);
  if (!authority) return std::ranges::contains(names, "*");
  std::string name = lowercase(authority->encoded_host());
  if (name.ends_with('.')) name.pop_back();
  return authority->host_type() != boost::urls::host_type::name ||
         authority->host().find('.') >= name.size() ||
         std::ranges::any_of(private_domains,
                             [&](const char* domain) { return name.ends_with(domain); }) ||
         std::ranges::any_of(names, [&](const std::string& allowed) {
           return allowed == "*" || lowercase(allowed) == name;
         });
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

void check_site(const HttpRequest& request) {
  const auto origin = boost::urls::parse_absolute_uri(request.header("origin"));
  const bool is_our_origin =
      request.header("origin").empty() ||
      (origin && lowercase(origin->encoded_authority()) == lowercase(request.header("host")));
  // Following a link to the dashboard is the one thing that another site may make a browser do.
  const bool opens_dashboard = request.method == "GET" && request.path.empty() &&
                               request.header("sec-fetch-dest") == "document";
  if (!is_our_origin || (request.header("sec-fetch-site").ends_with("-site") && !opens_dashboard))
    fail(ErrorKind::forbidden, "a web page from another site may not use this server");
}

void check_key(const HttpRequest& request, const Keys& keys,
               const std::vector<std::string>& names) {
  if (keys.are_required() && !keys.accept(offered_key(request))) {
    fail(ErrorKind::unauthenticated,
         "the API key is missing or wrong; send it as Authorization: Bearer KEY");
  }
  if (!keys.are_required() && !is_our_name(request.header("host"), names)) {
    fail(ErrorKind::forbidden,
         "this server does not go by the name {}; start it with --allow-host, or with an API key",
         quote(request.header("host")));
  }
}

}  // namespace stagepipe
