#include "text/stop_strings.h"

#include <algorithm>

namespace stagepipe {

StopStrings::StopStrings(std::span<const std::string> stops) {
  for (const std::string& text : stops) {
    if (text.empty()) continue;
    Stop& stop = stops_.emplace_back(text, std::vector<std::size_t>(text.size()));
    for (std::size_t length = 2; length < text.size(); ++length)
      stop.fallback[length] = stop.after(stop.fallback[length - 1], text[length - 1]);
  }
}

std::size_t StopStrings::Stop::after(std::size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = fallback[length];
  return text[length] == byte ? length + 1 : 0;
}

std::string_view StopStrings::held() const {
  if (stops_.empty()) return {};
  const Stop& furthest = *std::ranges::max_element(stops_, {}, &Stop::matched);
  return {furthest.text.data(), furthest.matched};
}

std::string StopStrings::add(std::string_view piece) {
  if (stopped_) return {};
  const std::string_view before = held();
  std::size_t seen = 0;
  std::size_t hit = 0;
  for (; seen < piece.size() && hit == 0; ++seen) {
    for (Stop& stop : stops_) {
      stop.matched = stop.after(stop.matched, piece[seen]);
      if (stop.matched == stop.text.size()) hit = std::max(hit, stop.matched);
    }
  }
  stopped_ = hit > 0;
  const std::size_t released = before.size() + seen - (stopped_ ? hit : held().size());
  std::string text(before.substr(0, released));
  return text.append(piece.substr(0, released - text.size()));
}

std::string StopStrings::finish() {
  std::string text(stopped_ ? "" : held());
  stops_.clear();
  return text;
}

}  // namespace stagepipe
