#include "server/api/model_calls.h"

#include <future>

#include "engine/parts.h"
#include "server/api/access.h"
#include "server/http/compression.h"
#include "server/http/server.h"

namespace stagepipe {

void ModelCalls::take(HttpRequest request, Respond respond, bool is_quick, ErrorForm form,
                      Submit submit) {
  Call call{.cancel = request.client_left, .key = offered_key(request), .executor = server_thread_};
  is_quick = is_quick && request.header("content-encoding").empty();
  convert(is_quick, [this, form, request = std::move(request), call = std::move(call),
                     respond = std::move(respond), submit = std::move(submit)]() mutable {
    try {
      decompress_body(request);
      submit(request, call, respond);
    } catch (const std::exception& exception) {
      engine_.parts().admission.count_failure(call, to_error(exception));
      respond(form(exception));
    }
  });
}

void ModelCalls::convert(bool is_quick, TaskThread::Task task) {
  is_quick ? task() : converter_.post(std::move(task));
}

void ModelCalls::catch_up() {
  std::promise<void> reached;
  const std::future<void> caught_up = reached.get_future();
  converter_.post([reached = std::move(reached)]() mutable { reached.set_value(); });
  caught_up.wait();
}

void ModelCalls::decompress_body(HttpRequest& request) const {
  const Coding coding = coding_named(request.header("content-encoding"));
  if (coding == Coding::identity) return;
  Pool& pool = engine_.parts().pipeline.request_pool();
  try {
    request.body = decompress(request.body, coding, max_body_bytes_, pool);
  } catch (const std::bad_alloc&) {
    const std::size_t bytes = std::exchange(request.body, {}).size();
    throw queue_refusal(pool, bytes);
  }
}

}  // namespace stagepipe
