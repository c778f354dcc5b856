#pragma once

#include "base/task_thread.h"
#include "coordinator/pipeline/pipeline.h"
#include "engine/statistics.h"
#include "engine/result_room.h"
#include "server/http/compression.h"
#include "server/kserve/infer_request.h"

namespace stagepipe {

// The routes that run the model. Each takes a request on the server's thread, and answers it later.
class Inference {
 public:
  Inference(Pipeline& pipeline, std::string model_name, std::uint64_t max_body_bytes)
      : pipeline_(pipeline), model_name_(std::move(model_name)), max_body_bytes_(max_body_bytes) {}

  void infer(HttpRequest request, Respond respond);
  void generate(HttpRequest request, Respond respond, bool streams);

  [[nodiscard]] Statistics& statistics() { return statistics_; }

  // Blocks until the requests that have come so far are in the pipeline.
  void catch_up();

  // Replies that are still to be converted are; later ones are dropped.
  void finish() {
    room_.finish();
    converter_.finish();
  }

 private:
  struct Call {
    Respond respond;
    std::stop_token client_left;
    std::int64_t arrived_ns = 0;
    std::int64_t input_ns = 0;
  };

  void convert(bool is_quick, TaskThread::Task task);
  [[nodiscard]] Buffer plain_body(HttpRequest& request) const;
  void submit(HttpRequest request, Call& call);
  void answer(const Answer& answer, const ReplyForm& form, Coding coding, Call& call);
  void refuse(const Error& error, Call& call);

  Pipeline& pipeline_;
  std::string model_name_;
  std::uint64_t max_body_bytes_;
  Statistics statistics_;
  TaskThread converter_;  // Large JSON would hold up the server's thread, or a link's.
  ReplyRoom room_{pipeline_.request_pool()};
};

}  // namespace stagepipe
