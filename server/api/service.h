#pragma once

#include "server/api/access.h"
#include "server/api/model_calls.h"
#include "server/http/server.h"
#include "server/openai/front.h"

namespace stagepipe {

class Pipeline;

// An engine behind HTTP: KServe v2 under /v2, OpenAI's routes under /v1, stagepipe's own routes
// under /api/v1, metrics and the dashboard.
class Service {
 public:
  struct Options {
    HttpOptions http;
    KeyOptions keys;
    std::vector<std::string> allowed_hosts;  // See check_key.
  };

  // Listens at once, so health routes answer while the engine starts. Throws `invalid`.
  // `on_stop` runs on the server's thread when a client asks the server to stop.
  Service(Engine& engine, Options options, std::function<void()> on_stop);

  // Stops the engine, frees the port, answers those who asked for that, and writes out replies.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  [[nodiscard]] Address address() const { return server_.address(); }

  // See Engine::drain.
  void drain(const std::stop_token& give_up);

 private:
  // A handler either throws, or calls `respond` or moves it on.
  struct Route {
    std::string_view method;
    std::function<void(HttpRequest& request, Respond& respond)> handle;
    bool runs_model = false;
  };
  using Routes = std::map<std::string, Route>;  // By path, with {model} for the name and version.
  using Replier = std::function<HttpReply(const HttpRequest&)>;

  [[nodiscard]] Routes make_routes();
  void add_text_routes(Routes& routes);
  [[nodiscard]] Route on_other_thread(Replier reply);
  [[nodiscard]] std::string route_name(const HttpRequest& request) const;
  [[nodiscard]] const Route& route_for(const HttpRequest& request) const;
  [[nodiscard]] std::optional<HttpReply> screen(const HttpRequest& request);
  void ask_to_stop(Respond& respond);

  Engine& engine_;
  const Pipeline& pipeline_;
  Options options_;
  Keys keys_;
  std::function<void()> on_stop_;
  std::mutex mutex_;
  std::vector<Respond> waiting_for_stop_;
  bool stopped_ = false;
  OpenAiFront openai_{engine_};
  ModelCalls calls_;
  TaskThread reporter_;
  Routes routes_ = make_routes();
  HttpServer server_;
};

}  // namespace stagepipe
