#include <boost/json/serialize.hpp>
#include <spdlog/spdlog.h>

#include "base/queue.h"
#include "cli/commands/conversation.h"
#include "cli/commands/with_engine.h"
#include "server/openai/front.h"

namespace stagepipe {
namespace {

using TakeEvents = std::function<void(std::string_view)>;

void ask_front(OpenAiFront& front, const boost::json::object& request, const TakeEvents& take,
               const std::stop_token& stop) {
  const auto replies = std::make_shared<Queue<HttpReply>>();
  Respond respond = [replies](HttpReply reply) { replies->push(std::move(reply)); };
  front.post(OpenAiFront::chat, request, {.cancel = stop}, respond);
  HttpReply reply = replies->pop().value_or(HttpReply{.body = json_reply("").body});
  if (stop.stop_requested()) return;
  if (!reply.stream) fail(ErrorKind::failed, "{}", reason_in(whole_body(std::move(reply))));
  const auto parts = std::make_shared<Queue<BodyStream::Part>>();
  for (bool is_last = false; !is_last;) {
    reply.stream->ask([parts](BodyStream::Part part) { parts->push(std::move(part)); });
    const BodyStream::Part part = parts->pop().value_or(BodyStream::Part{.is_last = true});
    if (stop.stop_requested()) return;
    take(part.text);
    is_last = part.is_last;
  }
}

int chat_locally(const ChatCommand& command, Engine& engine, Interrupts& interrupts) {
  if (const auto& format = engine.parts().text().chat; !format) throw Error(format.error());
  engine.start(interrupts.drain());
  engine.parts().pipeline.check({.tokens = {0}});
  spdlog::set_level(std::max(spdlog::get_level(), spdlog::level::warn));
  OpenAiFront front(engine);
  return converse(command, std::bind_front(ask_front, std::ref(front)), interrupts);
}

}  // namespace

int execute(const ChatCommand& command) {
  if (!command.engine.source.model.empty())
    return with_engine(command.engine, std::bind_front(chat_locally, std::cref(command)));
  std::ignore = command.server.call("GET", "/v1/models", std::chrono::seconds(60));
  Interrupts interrupts;
  const auto ask = [&](const boost::json::object& request, const TakeEvents& take,
                       const std::stop_token& stop) {
    command.server.post(std::string(OpenAiFront::chat), serialize(request), take, stop);
  };
  return converse(command, ask, interrupts);
}

}  // namespace stagepipe
