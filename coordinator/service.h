#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "coordinator/http/server.h"
#include "coordinator/kserve/infer_request.h"
#include "coordinator/pipeline/pipeline.h"
#include "coordinator/task_thread.h"

namespace stagepipe {

// A pipeline behind HTTP: KServe v2 under /v2, and stagepipe's own routes under /api/v1.
class Service {
 public:
  // Listens at once, so health routes answer while the pipeline starts.
  // `on_stop` runs on the server's thread when a client asks the server to stop.
  Service(Pipeline& pipeline, std::string model_name, const Address& address,
          std::function<void()> on_stop);

  // Stops the pipeline, frees the port, answers those who asked for that, and writes out replies.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  [[nodiscard]] Address address() const { return server_.address(); }

  // See Pipeline::drain.
  void drain(const std::stop_token& give_up);

 private:
  using Path = std::span<const std::string>;

  // Each of these either throws, or calls `respond` or moves it on.
  void route(HttpRequest& request, Respond& respond);
  void route_model(Path path, HttpRequest& request, Respond& respond);
  void infer(HttpRequest& request, Respond& respond);
  void submit(InferRequest request, Respond& respond);
  void ask_to_stop(const HttpRequest& request, Respond& respond);

  [[nodiscard]] HttpReply readiness() const;

  Pipeline& pipeline_;
  std::string model_name_;
  std::function<void()> on_stop_;
  std::mutex mutex_;
  std::vector<Respond> waiting_for_stop_;
  bool stopped_ = false;
  TaskThread converter_;  // Large JSON would hold up the server's thread, or a link's.
  TaskThread reporter_;
  HttpServer server_;
};

}  // namespace stagepipe
