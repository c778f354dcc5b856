#pragma once

#include "server/api/access.h"
#include "server/api/inference.h"
#include "server/http/server.h"

namespace stagepipe {

// A pipeline behind HTTP: KServe v2 under /v2, stagepipe's own routes under /api/v1, metrics and
// the dashboard.
class Service {
 public:
  struct Options {
    std::string model_name;
    HttpOptions http;
    AccessOptions access;
  };

  // Listens at once, so health routes answer while the pipeline starts.
  // `on_stop` runs on the server's thread when a client asks the server to stop.
  Service(Pipeline& pipeline, Options options, std::function<void()> on_stop);

  // Stops the pipeline, frees the port, answers those who asked for that, and writes out replies.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  [[nodiscard]] Address address() const { return server_.address(); }

  // See Pipeline::drain.
  void drain(const std::stop_token& give_up);

 private:
  // A handler either throws, or calls `respond` or moves it on.
  struct Route {
    std::string_view method;
    std::function<void(HttpRequest& request, Respond& respond)> handle;
    bool runs_model = false;
  };
  using Routes = std::map<std::string, Route>;  // By path, with M for the model and its version.
  using Replier = std::function<HttpReply(const HttpRequest&)>;

  [[nodiscard]] Routes make_routes();
  [[nodiscard]] Route on_other_thread(Replier reply);
  [[nodiscard]] std::string route_name(std::string_view target) const;
  [[nodiscard]] const Route& route_for(const HttpRequest& request) const;
  [[nodiscard]] std::optional<HttpReply> screen(const HttpRequest& request);
  [[nodiscard]] HttpReply index(const HttpRequest& request) const;
  void ask_to_stop(Respond& respond);

  Pipeline& pipeline_;
  Options options_;
  std::function<void()> on_stop_;
  std::mutex mutex_;
  std::vector<Respond> waiting_for_stop_;
  bool stopped_ = false;
  Inference inference_;
  TaskThread reporter_;
  Routes routes_ = make_routes();
  HttpServer server_;
};

}  // namespace stagepipe
