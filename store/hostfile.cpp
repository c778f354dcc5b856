#include "store/hostfile.h"

#include <ranges>

#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"
#include "partitioner/resources.h"

namespace stagepipe {
namespace {

HostSlots parse_line(std::string_view line) {
  const std::string_view first = line.substr(0, line.find_first_of(" \t"));
  const bool has_count = std::ranges::count(first, ':') == 1;
  HostSlots host{lowercase(has_count ? first.substr(0, first.find(':')) : first)};
  if (has_count) host.slots = parse_in_range(first.substr(first.find(':') + 1), 1U, max_ranks);
  if (host.name.empty() || host.name.starts_with('-') ||
      host.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_:@") !=
          std::string::npos) {
    fail(ErrorKind::invalid, "{} is not a host's name", quote(first));
  }
  for (std::string_view rest = trim(line.substr(first.size())); !rest.empty();) {
    const std::string key = lowercase(trim(rest.substr(0, rest.find('='))));
    if (!rest.contains('=') || (key != "slots" && key != "max_slots" && key != "max-slots")) {
      fail(ErrorKind::invalid, "{} is not slots=N, which is all that may follow a name",
           quote(rest));
    }
    rest = trim(rest.substr(rest.find('=') + 1));
    const std::string_view number = rest.substr(0, rest.find_first_of(" \t"));
    const std::uint32_t slots = parse_in_range(number, 1U, max_ranks);
    if (key == "slots") host.slots = slots;
    rest = trim(rest.substr(number.size()));
  }
  return host;
}

}  // namespace

std::vector<HostSlots> read_hostfile(const std::filesystem::path& path) {
  if (path.empty()) return {};
  std::vector<HostSlots> hosts;
  std::string place = "cannot read hostfile";
  try {
    const std::string text = read_text_file(path);
    for (const auto [index, whole] : std::views::enumerate(split(text, '\n'))) {
      place = fmt::format("hostfile {}: line {}", quote(path.string()), index + 1);
      if (trim(whole).contains('\r'))
        fail(ErrorKind::invalid, "its lines end in CR alone; save it with LF or CRLF");
      const std::string_view line = trim(whole.substr(0, whole.find('#')));
      if (line.empty()) continue;
      const HostSlots host = parse_line(line);
      const auto known = std::ranges::find(hosts, host.name, &HostSlots::name);
      (known != hosts.end() ? *known : hosts.emplace_back(host.name, 0)).slots += host.slots;
    }
  } catch (const Error& error) {
    throw error.at(place);
  }
  if (hosts.empty())
    fail(ErrorKind::invalid, "hostfile {} names no host; write one a line, this one first",
         quote(path.string()));
  return hosts;
}

}  // namespace stagepipe
