#pragma once

#include "server/api/model_calls.h"
#include "server/grpc/front.h"
#include "server/http/access.h"
#include "server/http/server.h"

namespace stagepipe {

// Models behind HTTP: KServe v2 under /v2, OpenAI's routes under /v1, stagepipe's own routes under
// /api/v1, metrics and the dashboard. And behind gRPC, with the same keys and limits.
class Service {
 public:
  struct Options {
    HttpOptions http;
    KeyOptions keys;
    std::vector<std::string> allowed_hosts;  // See check_key.
    std::optional<Address> grpc_address;
  };

  // Listens at once, so health routes answer while the models start. Throws `invalid`.
  // `on_stop` runs on the server's thread when a client asks the server to stop.
  Service(Catalog& catalog, Options options, std::function<void()> on_stop);

  // Stops the models, frees the ports, answers those who asked for that, and writes out replies.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  [[nodiscard]] Address address() const { return server_.address(); }

  [[nodiscard]] std::optional<Address> grpc_address() const;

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
  [[nodiscard]] std::string models_json(const std::optional<std::string>& id) const;
  void change_repository(const HttpRequest& request, Respond& respond);
  [[nodiscard]] Route on_other_thread(Replier reply);
  [[nodiscard]] const Route& route_for(const HttpRequest& request) const;
  [[nodiscard]] std::optional<Error> early_refusal(const HttpRequest& request) const;
  [[nodiscard]] std::optional<HttpReply> screen(const HttpRequest& request);
  void ask_to_stop(Respond& respond);

  Catalog& catalog_;
  Options options_;
  Keys keys_;
  std::function<void()> on_stop_;
  std::mutex mutex_;
  std::vector<Respond> waiting_for_stop_;
  bool stopped_ = false;
  std::time_t started_ = std::time(nullptr);
  std::shared_ptr<TaskThread> compiler_ = std::make_shared<TaskThread>();
  ModelCalls calls_;
  TaskThread reporter_;
  Routes routes_ = make_routes();
  HttpServer server_;
  std::unique_ptr<GrpcFront> grpc_;
};

}  // namespace stagepipe
