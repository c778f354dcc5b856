#include "server/http/address.h"

#include "base/error.h"
#include "base/printable.h"
#include "base/words.h"

namespace stagepipe {

Address Address::parse(std::string_view text, std::uint16_t secure_port) {
  std::string_view host = trim(text);
  const bool is_secure = lowercase(host).starts_with("https://");
  if (is_secure || lowercase(host).starts_with("http://")) host.remove_prefix(host.find("//") + 2);
  if (host.ends_with('/')) host.remove_suffix(1);

  Address address{.is_secure = is_secure};
  std::optional<std::uint16_t> port = is_secure ? secure_port : address.port;
  if (host.find_first_not_of("0123456789") == std::string_view::npos) {
    port = parse_number<std::uint16_t>(std::exchange(host, ""));
  } else if (host.contains(':') && !host.ends_with(']')) {
    port = parse_number<std::uint16_t>(host.substr(host.rfind(':') + 1));
    host = host.substr(0, host.rfind(':'));
  }
  if (!port || host.contains('/')) {
    fail(ErrorKind::invalid, "{} is not an address; write it like 127.0.0.1:8000", quote(text));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (!host.empty()) address.host = printable(host);
  address.port = *port;
  return address;
}

std::string Address::url() const {
  return fmt::format("http{}://{}:{}", is_secure ? "s" : "",
                     host.contains(':') ? "[" + host + "]" : host, port);
}

}  // namespace stagepipe
