#pragma once

#include "base/task_thread.h"
#include "engine/catalog/catalog.h"
#include "server/http/message.h"

namespace stagepipe {

// What the routes that run a model share: how a request becomes a Call to one, and on which thread.
class ModelCalls {
 public:
  // Converting less takes no longer than handing it to another thread.
  static constexpr std::size_t max_inline_bytes = 32 * 1024UZ;

  using ErrorForm = HttpReply (*)(const std::exception&);
  struct Steps {
    bool is_quick = false;
    ErrorForm form = error_reply;
    // These get the request with its body uncompressed. Without the first, its path names the
    // model.
    std::move_only_function<std::string(HttpRequest&)> read_name;
    // It either throws, or calls `respond` or moves it on.
    std::move_only_function<void(Engine&, HttpRequest&, Call&, Respond& respond)> submit;
  };

  // Replies come on `server_thread`.
  ModelCalls(Catalog& catalog, Executor server_thread, std::uint64_t max_body_bytes)
      : catalog_(catalog),
        server_thread_(std::move(server_thread)),
        max_body_bytes_(max_body_bytes) {}

  [[nodiscard]] Catalog& catalog() const { return catalog_; }

  void take(HttpRequest request, Respond respond, Steps steps);

  // Runs it at once if it is quick. Large JSON would hold up the server's thread.
  void convert(bool is_quick, TaskThread::Task task);

  // Blocks until the requests that have come so far are with the catalog.
  void catch_up();

  // Replies that are still to be converted are; later ones are dropped.
  void finish() { converter_.finish(); }

 private:
  struct Open;

  void find_engine(const std::shared_ptr<Open>& open);
  void decompress_body(HttpRequest& request) const;

  Catalog& catalog_;
  Executor server_thread_;
  std::uint64_t max_body_bytes_;
  TaskThread converter_;
};

// What /v2/models/NAME[/versions/VERSION] names; or else the query's `model` and `version`.
[[nodiscard]] ModelName model_named_by(const HttpRequest& request);

// Its Inference-Header-Content-Length. Throws `invalid`.
[[nodiscard]] std::optional<std::size_t> json_bytes_of(const HttpRequest& request);

}  // namespace stagepipe
