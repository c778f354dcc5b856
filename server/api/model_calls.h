#pragma once

#include "base/task_thread.h"
#include "server/http/message.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// What the routes that run the model share: how a request becomes a Call, and on which thread.
class ModelCalls {
 public:
  // Converting less takes no longer than handing it to another thread.
  static constexpr std::size_t max_inline_bytes = 32 * 1024UZ;

  // Gets the request with its body uncompressed. It either throws, or calls `respond` or moves it
  // on.
  using Submit = std::move_only_function<void(HttpRequest& request, Call& call, Respond& respond)>;
  using ErrorForm = HttpReply (*)(const std::exception&);

  // Replies come on `server_thread`.
  ModelCalls(Engine& engine, Executor server_thread, std::uint64_t max_body_bytes)
      : engine_(engine),
        server_thread_(std::move(server_thread)),
        max_body_bytes_(max_body_bytes) {}

  [[nodiscard]] Engine& engine() const { return engine_; }

  void take(HttpRequest request, Respond respond, bool is_quick, ErrorForm form, Submit submit);

  // Runs it at once if it is quick. Large JSON would hold up the server's thread.
  void convert(bool is_quick, TaskThread::Task task);

  // Blocks until the requests that have come so far are in the engine.
  void catch_up();

  // Replies that are still to be converted are; later ones are dropped.
  void finish() { converter_.finish(); }

 private:
  void decompress_body(HttpRequest& request) const;

  Engine& engine_;
  Executor server_thread_;
  std::uint64_t max_body_bytes_;
  TaskThread converter_;
};

}  // namespace stagepipe
