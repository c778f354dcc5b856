#include "coordinator/service.h"

#include <algorithm>
#include <future>

#include "coordinator/kserve/infer_reply.h"
#include "coordinator/kserve/metadata.h"
#include "runtime/text/json.h"
#include "runtime/text/printable.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

// Converting less takes no longer than handing it to another thread.
constexpr std::size_t max_inline_bytes = 32_KiB;

constexpr std::chrono::seconds flush_timeout = 10s;

bool is(std::span<const std::string> path, std::initializer_list<std::string_view> segments) {
  return std::ranges::equal(path, segments);
}

class WrongMethod : public Error {
 public:
  explicit WrongMethod(std::string_view allowed)
      : Error(ErrorKind::invalid, fmt::format("this route takes {}", allowed)), allowed_(allowed) {}

  [[nodiscard]] HttpReply reply() const {
    HttpReply reply = error_reply(*this, 405);
    reply.headers.emplace_back("Allow", allowed_);
    return reply;
  }

 private:
  std::string_view allowed_;
};

void require_get(const HttpRequest& request) {
  if (request.method != "GET" && request.method != "HEAD") throw WrongMethod("GET");
}

void require_post(const HttpRequest& request) {
  if (request.method != "POST") throw WrongMethod("POST");
}

[[noreturn]] void fail_no_route(const HttpRequest& request) {
  fail(ErrorKind::not_found, "there is no route {}", quote(request.target));
}

// Answers with the error if `work` throws one.
template <class Work>
void or_error(Respond& respond, const Work& work) {
  try {
    work();
  } catch (const WrongMethod& wrong) {
    respond(wrong.reply());
  } catch (const std::exception& exception) {
    respond(error_reply(to_error(exception)));
  }
}

std::optional<std::size_t> json_bytes_of(const HttpRequest& request) {
  const auto header = request.headers.find("inference-header-content-length");
  if (header == request.headers.end()) return std::nullopt;
  if (const auto bytes = parse_number<std::size_t>(header->second)) return bytes;
  fail(ErrorKind::invalid, "Inference-Header-Content-Length must be a count of bytes, not {}",
       quote(header->second));
}

InferRequest decode(HttpRequest request, const Pipeline& pipeline) {
  const auto encoding = request.headers.find("content-encoding");
  if (encoding != request.headers.end() && lowercase(encoding->second) != "identity") {
    fail(ErrorKind::unsupported, "Content-Encoding {} is not supported; send the body uncompressed",
         quote(encoding->second));
  }
  try {
    return decode_infer_request(request.body, json_bytes_of(request), pipeline.signature(),
                                pipeline.request_pool());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::does_not_fit) throw;
    const std::size_t bytes = std::exchange(request.body, {}).size();
    throw queue_refusal(pipeline.request_pool(), bytes);
  }
}

}  // namespace

Service::Service(Pipeline& pipeline, std::string model_name, const Address& address,
                 std::function<void()> on_stop)
    : pipeline_(pipeline),
      model_name_(std::move(model_name)),
      on_stop_(std::move(on_stop)),
      server_(address, pipeline.request_pool(), [this](HttpRequest request, Respond respond) {
        or_error(respond, [&] { route(request, respond); });
      }) {}

Service::~Service() {
  pipeline_.stop();
  server_.stop_listening();
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    for (Respond& respond : std::exchange(waiting_for_stop_, {})) respond(json_reply(""));
  }
  server_.flush(flush_timeout);
  converter_.finish();
  reporter_.finish();
}

void Service::route(HttpRequest& request, Respond& respond) {
  const std::vector<std::string> path = path_segments(request.target);
  if (path.size() >= 3 && is(Path(path).first(2), {"v2", "models"})) {
    route_model(Path(path).subspan(2), request, respond);
  } else if (is(path, {"v2", "health", "live"})) {
    require_get(request);
    respond(json_reply(""));
  } else if (is(path, {"v2", "health", "ready"})) {
    require_get(request);
    respond(readiness());
  } else if (is(path, {"v2"})) {
    require_get(request);
    respond(json_reply(server_metadata()));
  } else if (is(path, {"api", "v1", "plan"})) {
    require_get(request);
    respond(json_reply(to_json(pipeline_.plan())));
  } else if (is(path, {"api", "v1", "memory"})) {
    require_get(request);
    reporter_.post([this, later = std::move(respond)]() mutable {
      or_error(later, [&] { later(json_reply(to_json(pipeline_.report()))); });
    });
  } else if (is(path, {"api", "v1", "stop"})) {
    ask_to_stop(request, respond);
  } else {
    fail_no_route(request);
  }
}

// `path` starts at the model's name.
void Service::route_model(Path path, HttpRequest& request, Respond& respond) {
  if (path.front() != model_name_) {
    fail(ErrorKind::not_found, "there is no model {}; this server has {}", quote(path.front()),
         quote(model_name_));
  }
  path = path.subspan(1);
  if (path.size() >= 2 && path.front() == "versions") {
    if (path[1] != model_version) {
      fail(ErrorKind::not_found, "there is no version {}; the only one is {}", quote(path[1]),
           model_version);
    }
    path = path.subspan(2);
  }
  if (is(path, {"infer"})) {
    infer(request, respond);
  } else if (is(path, {"ready"})) {
    require_get(request);
    respond(readiness());
  } else if (is(path, {"config"})) {
    require_get(request);
    respond(json_reply(model_config(model_name_, pipeline_.signature())));
  } else if (path.empty()) {
    require_get(request);
    respond(json_reply(model_metadata(model_name_, pipeline_.signature())));
  } else {
    fail_no_route(request);
  }
}

void Service::infer(HttpRequest& request, Respond& respond) {
  require_post(request);
  if (const std::optional<Error> refusal = pipeline_.why_not_ready()) throw Error(*refusal);
  const bool is_small = request.body.size() <= max_inline_bytes;
  auto task = [this, request = std::move(request), later = std::move(respond)]() mutable {
    or_error(later, [&] { submit(decode(std::move(request), pipeline_), later); });
  };
  is_small ? task() : converter_.post(std::move(task));
}

void Service::submit(InferRequest request, Respond& respond) {
  NumberedValues inputs =
      pipeline_.signature().bind_inputs(std::move(request.inputs), pipeline_.request_pool());
  pipeline_.submit(std::move(inputs), [this, form = std::move(request.form),
                                       later =
                                           std::move(respond)](Dispatcher::Result result) mutable {
    if (!result) {
      later(error_reply(result.error()));
      return;
    }
    const auto is_large = [](const NumberedValue& output) {
      return output.value.bytes.size() > max_inline_bytes;
    };
    const bool is_quick = std::ranges::none_of(*result, is_large) ||
                          std::ranges::all_of(form.outputs, &ReplyForm::Output::binary);
    auto task = [this, form = std::move(form), outputs = *std::move(result),
                 last = std::move(later)]() mutable {
      or_error(last, [&] {
        last(encode_infer_reply(model_name_, form, pipeline_.signature().name_outputs(outputs)));
      });
    };
    is_quick ? task() : converter_.post(std::move(task));
  });
}

void Service::drain(const std::stop_token& give_up) {
  std::promise<void> decoded;  // Requests that have arrived whole count as taken.
  const std::future<void> caught_up = decoded.get_future();
  converter_.post([decoded = std::move(decoded)]() mutable { decoded.set_value(); });
  caught_up.wait();
  pipeline_.drain(give_up);
}

// The answer comes when the ranks have ended and the port is free.
void Service::ask_to_stop(const HttpRequest& request, Respond& respond) {
  require_post(request);
  if (request.headers.contains("origin")) {
    respond(error_reply({ErrorKind::invalid, "a web page may not stop the server"}, 403));
    return;
  }
  on_stop_();
  const std::scoped_lock lock(mutex_);
  if (stopped_) {
    respond(json_reply(""));
  } else {
    waiting_for_stop_.push_back(std::move(respond));
  }
}

// KServe answers a readiness probe with 400, where other routes would give 503.
HttpReply Service::readiness() const {
  const std::optional<Error> refusal = pipeline_.why_not_ready();
  return refusal ? error_reply(*refusal, 400) : json_reply("");
}

}  // namespace stagepipe
