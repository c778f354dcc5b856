#include "server/http/address.h"

#include <algorithm>

#include <boost/url/parse.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {

Address Address::parse(std::string_view text, std::uint16_t secure_port, std::uint16_t plain_port) {
  std::string typed(trim(text));
  if (typed.find_first_not_of("0123456789") == std::string::npos) typed.insert(0, ":");
  if (!typed.contains("://")) typed.insert(0, "http://");
  const auto url = boost::urls::parse_absolute_uri(typed);
  Address address{.is_secure = url && url->scheme_id() == boost::urls::scheme::https};
  std::optional<std::uint16_t> port = address.is_secure ? secure_port : plain_port;
  if (url && url->has_port()) port = parse_number<std::uint16_t>(url->port());
  // OpenAI's clients want /v1 after the address, so people have it at hand that way.
  constexpr std::array paths{"", "/", "/v1", "/v1/"};
  if (!url || !port || (!address.is_secure && url->scheme_id() != boost::urls::scheme::http) ||
      !std::ranges::contains(paths, url->path()) || url->has_query() || url->has_userinfo())
    fail(ErrorKind::invalid, "{} is not an address; write it like 127.0.0.1:8000", quote(text));
  if (!url->host_address().empty()) address.host = printable(url->host_address());
  address.port = *port;
  return address;
}

std::string Address::authority() const {
  return fmt::format("{}:{}", host.contains(':') ? "[" + host + "]" : host, port);
}

std::string Address::url() const {
  return fmt::format("http{}://{}", is_secure ? "s" : "", authority());
}

}  // namespace stagepipe
