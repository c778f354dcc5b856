#include "server/api/model_calls.h"

#include <future>

#include "base/printable.h"
#include "base/words.h"
#include "server/http/access.h"
#include "server/http/compression.h"
#include "server/http/server.h"
#include "server/kserve/infer_request.h"

namespace stagepipe {

struct ModelCalls::Open {
  HttpRequest request;
  Respond respond;
  Steps steps;
  Call call;
  ModelName model = steps.read_name ? ModelName() : model_named_by(request);
};

ModelName model_named_by(const HttpRequest& request) {
  const std::vector<std::string>& path = request.path;
  if (path.size() >= 3 && path[0] == "v2" && path[1] == "models" &&
      (path.size() > 3 || path[2] != "stats"))
    return {path[2], path.size() >= 5 && path[3] == "versions" ? path[4] : ""};
  const auto given = [&](const char* key) {
    return request.query.contains(key) ? request.query.at(key) : "";
  };
  return {given("model"), given("version")};
}

std::optional<std::size_t> json_bytes_of(const HttpRequest& request) {
  const auto header = request.headers.find("inference-header-content-length");
  if (header == request.headers.end()) return std::nullopt;
  if (const auto bytes = parse_number<std::size_t>(header->second)) return bytes;
  fail(ErrorKind::invalid, "Inference-Header-Content-Length must be a count of bytes, not {}",
       quote(header->second));
}

void ModelCalls::take(HttpRequest request, Respond respond, Steps steps) {
  Call call{.cancel = request.client_left, .key = offered_key(request), .executor = server_thread_};
  const bool is_quick = steps.is_quick && request.header("content-encoding").empty();
  convert(is_quick, [this, open = std::make_shared<Open>(std::move(request), std::move(respond),
                                                         std::move(steps), std::move(call))] {
    find_engine(open);
  });
}

void ModelCalls::find_engine(const std::shared_ptr<Open>& open) {
  const auto refuse = [this, open](const std::exception& exception) {
    catalog_.count_failure(open->model, open->call, to_error(exception));
    open->respond(open->steps.form(exception));
  };
  try {
    decompress_body(open->request);
    if (open->steps.read_name) open->model.name = open->steps.read_name(open->request);
  } catch (const std::exception& exception) {
    return refuse(exception);
  }
  const auto terms = [&] {
    Call call = open->call;
    if (!open->steps.read_name)
      peek_at_terms(open->request.body, json_bytes_of(open->request), call);
    return call;
  };
  catalog_.use({open->model, terms}, [open, refuse](std::expected<Catalog::Lease, Error> engine) {
    try {
      if (!engine) throw Error(engine.error());
      open->steps.submit(**engine, open->request, open->call, open->respond);
    } catch (const std::exception& exception) {
      refuse(exception);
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
  Pool& pool = catalog_.request_pool();
  try {
    request.body = decompress(request.body, coding, max_body_bytes_, pool);
  } catch (const std::bad_alloc&) {
    const std::size_t bytes = std::exchange(request.body, {}).size();
    throw queue_refusal(pool, bytes);
  }
}

}  // namespace stagepipe
