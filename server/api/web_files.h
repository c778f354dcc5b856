#pragma once

#include <span>

#include "server/http/message.h"

namespace stagepipe {

struct WebFile {
  std::string_view name;
  std::string_view content;
};

// Those in server/web/. The build writes this function.
[[nodiscard]] std::span<const WebFile> web_files();

[[nodiscard]] HttpReply web_reply(const WebFile& file);

}  // namespace stagepipe
