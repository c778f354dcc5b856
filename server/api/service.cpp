#include "server/api/service.h"

#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "coordinator/dispatch/trace.h"
#include "server/api/metrics.h"
#include "server/api/web_files.h"
#include "server/kserve/generate_request.h"
#include "server/kserve/infer_reply.h"
#include "server/kserve/json_body.h"
#include "server/kserve/metadata.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds flush_timeout = 10s;

// Answers with the error if `work` throws one.
template <class Work>
void or_error(Respond& respond, const Work& work) {
  try {
    work();
  } catch (const std::exception& exception) {
    respond(error_reply(to_error(exception)));
  }
}

bool is_health(std::string_view target) {
  const std::vector<std::string> path = path_segments(target);
  return path.size() >= 3 && path[0] == "v2" &&
         (path[1] == "health" ||
          (path[1] == "models" && path.size() > 3 && path.back() == "ready"));
}

std::size_t trace_length(const HttpRequest& request) {
  const std::optional<std::string> last = query_parameter(request.target, "last");
  try {
    return last ? parse_in_range(*last, 0UZ, 1'000'000'000UZ)
                : std::numeric_limits<std::size_t>::max();
  } catch (const Error& error) {
    throw error.at("last");
  }
}

}  // namespace

Service::Service(Pipeline& pipeline, Options options, std::function<void()> on_stop)
    : pipeline_(pipeline),
      options_(std::move(options)),
      on_stop_(std::move(on_stop)),
      inference_(pipeline, options_.model_name, options_.http.max_body_bytes),
      server_(options_.http, pipeline.request_pool(),
              {.screen = [this](const HttpRequest& request) { return screen(request); },
               .handle =
                   [this](HttpRequest request, Respond respond) {
                     or_error(respond, [&] { route_for(request).handle(request, respond); });
                   }}) {}

Service::~Service() {
  pipeline_.stop();
  server_.stop_listening();
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    for (Respond& respond : std::exchange(waiting_for_stop_, {})) respond(json_reply(""));
  }
  server_.flush(flush_timeout);
  inference_.finish();
  reporter_.finish();
}

Service::Routes Service::make_routes() {
  const auto at_once = [](std::string_view method, Replier reply) {
    return Route{method, [reply = std::move(reply)](HttpRequest& request, Respond& respond) {
                   respond(reply(request));
                 }};
  };
  const auto get = [&](auto reply) {
    return at_once("GET", [reply](const HttpRequest&) { return reply(); });
  };
  const auto get_json = [&](auto json) { return get([json] { return json_reply(json()); }); };
  const auto generate = [this](bool streams) {
    return Route{"POST",
                 [this, streams](HttpRequest& request, Respond& respond) {
                   inference_.generate(std::move(request), std::move(respond), streams);
                 },
                 true};
  };
  const std::string& name = options_.model_name;
  // KServe answers a readiness probe with 400, where other routes would give 503.
  const auto ready = [&, this](bool is_models) {
    return get([&name, this, is_models] {
      const std::optional<Error> refusal = pipeline_.why_not_ready();
      return json_reply(
          fmt::format(R"({{{}"ready":{}{}}})",
                      is_models ? R"("name":)" + json_string(name) + "," : "", !refusal,
                      refusal ? R"(,"error":)" + json_string(refusal->what()) : ""),
          refusal ? 400 : 200);
    });
  };
  const Route statistics = get_json([&, this] {
    return statistics_json(name, inference_.statistics().counts(), pipeline_.activity());
  });

  Routes routes{
      {"/v2", get_json(server_metadata)},
      {"/v2/health/live", get_json([] { return R"({"live":true})"; })},
      {"/v2/health/ready", ready(false)},
      {"/v2/models/stats", statistics},
      {"/v2/repository/index",
       at_once("POST", [this](const HttpRequest& request) { return index(request); })},
      {"M", get_json([&, this] { return model_metadata(name, pipeline_.signature()); })},
      {"M/ready", ready(true)},
      {"M/stats", statistics},
      {"M/config", get_json([&, this] {
         const bool has_state = pipeline_.workload().kind == ModelKind::stateful;
         return model_config(name, pipeline_.signature(), pipeline_.workload().max_batch,
                             has_state ? std::optional(pipeline_.options().sequence_timeout_seconds)
                                       : std::nullopt);
       })},
      {"M/infer",
       {"POST",
        [this](HttpRequest& request, Respond& respond) {
          inference_.infer(std::move(request), std::move(respond));
        },
        true}},
      {"M/generate", generate(false)},
      {"M/generate_stream", generate(true)},
      {"/metrics", get([&, this] {
         return text_reply(metrics_text(name, inference_.statistics().counts(), pipeline_),
                           "text/plain; version=0.0.4; charset=utf-8");
       })},
      {"/api/v1/plan", get_json([this] { return to_json(pipeline_.plan()); })},
      {"/api/v1/status", get_json([&, this] {
         proto::Status status = pipeline_.status();
         status.set_model(name);
         return to_json(status);
       })},
      {"/api/v1/memory", on_other_thread([this](const HttpRequest&) {
         return json_reply(to_json(pipeline_.ranks()->report()));
       })},
      {"/api/v1/trace", on_other_thread([this](const HttpRequest& request) {
         return json_reply(trace_json(pipeline_.activity().latest(trace_length(request))));
       })},
      {"/api/v1/stop", {"POST", [this](HttpRequest&, Respond& respond) { ask_to_stop(respond); }}},
  };
  for (const WebFile& file : web_files()) {
    routes[file.name == "index.html" ? "" : "/" + std::string(file.name)] =
        get([&file] { return web_reply(file); });
  }
  return routes;
}

Service::Route Service::on_other_thread(Replier reply) {
  return {"GET", [this, reply = std::move(reply)](HttpRequest& request, Respond& respond) {
            reporter_.post(
                [&reply, request = std::move(request), later = std::move(respond)]() mutable {
                  or_error(later, [&] { later(reply(request)); });
                });
          }};
}

std::string Service::route_name(std::string_view target) const {
  const std::vector<std::string> segments = path_segments(target);
  std::span<const std::string> path = segments;
  std::string name;
  if (path.size() >= 3 && path[0] == "v2" && path[1] == "models" &&
      (path.size() > 3 || path[2] != "stats")) {
    if (path[2] != options_.model_name) {
      // Health routes need no key, so they do not give the name away.
      fail(ErrorKind::not_found, "there is no model {}; {}", quote(path[2]),
           is_health(target) ? "POST /v2/repository/index names the one here"
                             : "the one here is " + quote(options_.model_name));
    }
    const bool has_version = path.size() >= 5 && path[3] == "versions";
    if (has_version && path[4] != model_version)
      fail(ErrorKind::not_found, "there is no version {}; the only one is {}", quote(path[4]),
           model_version);
    name = "M";
    path = path.subspan(has_version ? 5 : 3);
  }
  for (const std::string& segment : path) name += "/" + (segment.contains('/') ? "?" : segment);
  return name;
}

const Service::Route& Service::route_for(const HttpRequest& request) const {
  const std::string name = route_name(request.target);
  if (const auto found = routes_.find(name); found != routes_.end()) return found->second;
  if (name.starts_with("/v2/repository/models/") &&
      (name.ends_with("/load") || name.ends_with("/unload"))) {
    fail(ErrorKind::unsupported,
         "a server has one model for as long as it runs; start another for another model");
  }
  fail(ErrorKind::not_found, "there is no route {}; /openapi.json lists them",
       quote(request.target));
}

std::optional<HttpReply> Service::screen(const HttpRequest& request) {
  if (std::optional<HttpReply> refusal =
          check_access(request, options_.access, is_health(request.target)))
    return refusal;
  try {
    const Route& route = route_for(request);
    if (route.method != (request.method == "HEAD" ? "GET" : request.method)) {
      HttpReply reply =
          error_reply({ErrorKind::invalid, fmt::format("this route takes {}", route.method)}, 405);
      reply.headers.emplace_back("Allow", route.method);
      return reply;
    }
    // Or a client without the key could fill the queue through a health route.
    const bool has_body = !request.header("transfer-encoding").empty() ||
                          parse_number<std::uint64_t>(request.header("content-length")) > 1_KiB;
    if (route.method == "GET" && has_body) fail(ErrorKind::invalid, "this route takes no body");
    const std::optional<Error> refusal = route.runs_model ? pipeline_.why_no_room() : std::nullopt;
    if (!refusal) return std::nullopt;
    inference_.statistics().add_failure(*refusal, false, 0);
    return error_reply(*refusal);
  } catch (const Error& error) {
    return error_reply(error);
  }
}

HttpReply Service::index(const HttpRequest& request) const {
  const std::optional<Error> refusal = pipeline_.why_not_ready();
  if (wants_only_ready(request.body) && refusal) return json_reply("[]");
  return json_reply(
      repository_index(options_.model_name, pipeline_.status().state() == "loading", refusal));
}

void Service::drain(const std::stop_token& give_up) {
  inference_.catch_up();  // Requests that have arrived whole count as taken.
  pipeline_.drain(give_up);
}

// The answer comes when the ranks have ended and the port is free.
void Service::ask_to_stop(Respond& respond) {
  on_stop_();
  const std::scoped_lock lock(mutex_);
  if (stopped_) {
    respond(json_reply(""));
  } else {
    waiting_for_stop_.push_back(std::move(respond));
  }
}

}  // namespace stagepipe
