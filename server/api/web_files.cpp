#include "server/api/web_files.h"

namespace stagepipe {

HttpReply web_reply(const WebFile& file) {
  const std::map<std::string_view, std::string> types{{".html", "text/html"},
                                                      {".css", "text/css"},
                                                      {".js", "text/javascript"},
                                                      {".json", "application/json"},
                                                      {".svg", "image/svg+xml"}};
  HttpReply reply =
      text_reply(std::string(file.content),
                 types.at(file.name.substr(file.name.rfind('.'))) + "; charset=utf-8");
  reply.headers.emplace_back("Content-Security-Policy",
                             "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'");
  reply.headers.emplace_back("Cache-Control", "no-cache");
  return reply;
}

}  // namespace stagepipe
