#include "server/api/service.h"

#include <fmt/ranges.h>

#include "base/host.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "coordinator/dispatch/trace.h"
#include "engine/parts.h"
#include "server/api/kserve_routes.h"
#include "server/api/metrics.h"
#include "server/api/web_files.h"
#include "server/kserve/infer_reply.h"
#include "server/kserve/json_body.h"
#include "server/kserve/metadata.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds flush_timeout = 10s;

ModelCalls::ErrorForm error_form_for(const HttpRequest& request) {
  const bool is_openai =
      !request.path.empty() && (request.path[0] == "v1" || request.path[0].ends_with("tokenize"));
  return is_openai ? openai_error_reply : error_reply;
}

// Answers with the error if `work` throws one.
template <class Work>
void or_error(ModelCalls::ErrorForm form, Respond& respond, const Work& work) {
  try {
    work();
  } catch (const std::exception& exception) {
    respond(form(exception));
  }
}

bool is_health(const HttpRequest& request) {
  const std::vector<std::string>& path = request.path;
  return path.size() >= 3 && path[0] == "v2" &&
         (path[1] == "health" ||
          (path[1] == "models" && path.size() > 3 && path.back() == "ready"));
}

std::size_t trace_length(const HttpRequest& request) {
  const auto last = request.query.find("last");
  if (last == request.query.end()) return std::numeric_limits<std::size_t>::max();
  try {
    return parse_in_range(last->second, 0UZ, 1'000'000'000UZ);
  } catch (const Error& error) {
    throw error.at("last");
  }
}

Service::Options checked(Service::Options options, const std::string& name) {
  if (name != printable(name) || name.contains('/') || name == "stats") {
    fail(ErrorKind::invalid,
         "{} cannot name a model in a URL; give another --name, without slashes or control "
         "characters",
         quote(name));
  }
  if (options.http.address.is_secure && options.http.tls_certificate.empty())
    fail(ErrorKind::invalid, "an https:// address needs --tls-cert and --tls-key");
  options.allowed_hosts.insert(options.allowed_hosts.end(),
                               {options.http.address.host, describe_host().name()});
  return options;
}

}  // namespace

Service::Service(Engine& engine, Options options, std::function<void()> on_stop)
    : engine_(engine),
      pipeline_(engine.parts().pipeline),
      options_(checked(std::move(options), engine.name())),
      keys_(options_.keys, {.host = options_.http.address.host,
                            .is_loopback = is_loopback(options_.http.address),
                            .is_encrypted = !options_.http.tls_certificate.empty()}),
      on_stop_(std::move(on_stop)),
      calls_(
          engine, [this](TaskThread::Task task) { server_.post(std::move(task)); },
          options_.http.max_body_bytes),
      server_(options_.http, pipeline_.request_pool(),
              {.screen = [this](const HttpRequest& request) { return screen(request); },
               .handle =
                   [this](HttpRequest request, Respond respond) {
                     or_error(error_form_for(request), respond,
                              [&] { route_for(request).handle(request, respond); });
                   },
               .is_vital =
                   [](const HttpRequest& request) {
                     return is_health(request) || request.target == "/api/v1/stop";
                   }}) {}

Service::~Service() {
  engine_.stop();
  server_.stop_listening();
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    for (Respond& respond : std::exchange(waiting_for_stop_, {})) respond(json_reply(""));
  }
  server_.flush(flush_timeout);
  calls_.finish();
  openai_.finish();
  engine_.parts().admission.wait_until_none_is_open();  // For the refusals of what came last.
  reporter_.finish();
}

Service::Routes Service::make_routes() {
  const auto at_once = [](std::string_view method, Replier reply) {
    return Route{method, [reply = std::move(reply)](HttpRequest& request, Respond& respond) {
                   respond(reply(request));
                 }};
  };
  const auto get = [&](const auto& reply) {
    return at_once("GET", [reply](const HttpRequest&) { return reply(); });
  };
  const auto get_json = [&](auto json) { return get([json] { return json_reply(json()); }); };
  const auto runs_model = [this](auto handle, auto... settings) {
    return Route{"POST",
                 [this, handle, settings...](HttpRequest& request, Respond& respond) {
                   handle(calls_, std::move(request), std::move(respond), settings...);
                 },
                 true};
  };
  // KServe answers a readiness probe with 400, where other routes would give 503.
  const auto ready = [&, this](const std::optional<std::string>& name) {
    return get([name, this] {
      const std::optional<Error> why_not = pipeline_.why_not_ready();
      return json_reply(readiness(name, why_not), why_not ? 400 : 200);
    });
  };
  const Route statistics = get_json([this] { return model_statistics(engine_); });

  Routes routes{
      {"/v2", get_json(server_metadata)},
      {"/v2/health/live", get_json([] { return R"({"live":true})"; })},
      {"/v2/health/ready", ready(std::nullopt)},
      {"/v2/models/stats", statistics},
      {"/v2/repository/index", at_once("POST",
                                       [this](const HttpRequest& request) {
                                         return json_reply(repository_index(
                                             engine_, wants_only_ready(request.body)));
                                       })},
      {"{model}", get_json([this] { return model_metadata(engine_); })},
      {"{model}/ready", ready(engine_.name())},
      {"{model}/stats", statistics},
      {"{model}/config", get_json([this] { return model_config(engine_); })},
      {"{model}/infer", runs_model(handle_infer)},
      {"{model}/generate", runs_model(handle_generate, false)},
      {"{model}/generate_stream", runs_model(handle_generate, true)},
      {"/metrics", get([this] {
         return text_reply(metrics_text(engine_), "text/plain; version=0.0.4; charset=utf-8");
       })},
      {"/api/v1/plan", get_json([this] { return to_json(pipeline_.plan()); })},
      {"/api/v1/status", get_json([this] {
         proto::Status status = pipeline_.status_with_history();
         status.set_model(engine_.name());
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
  add_text_routes(routes);
  return routes;
}

void Service::add_text_routes(Routes& routes) {
  for (const std::string_view route : OpenAiFront::routes) {
    const auto submit = [this, route](HttpRequest& request, Call& call, Respond& respond) {
      const boost::json::value body = parse_request_json(std::exchange(request.body, {}).text());
      openai_.post(route, body, call, respond);
    };
    const auto handle = [this, submit](HttpRequest& request, Respond& respond) {
      calls_.take(std::move(request), std::move(respond), false, openai_error_reply, submit);
    };
    routes[std::string(route)] = {"POST", handle, true};
  }
  routes["/v1/models"] = {
      "GET", [this](HttpRequest& request, Respond& respond) {
        const auto id = request.path | std::views::drop(2);
        respond(json_reply(openai_.models_json(
            id.empty() ? std::nullopt : std::optional(fmt::to_string(fmt::join(id, "/"))))));
      }};
}

Service::Route Service::on_other_thread(Replier reply) {
  return {"GET", [this, reply = std::move(reply)](HttpRequest& request, Respond& respond) {
            reporter_.post(
                [&reply, request = std::move(request), later = std::move(respond)]() mutable {
                  or_error(error_reply, later, [&] { later(reply(request)); });
                });
          }};
}

std::string Service::route_name(const HttpRequest& request) const {
  std::span<const std::string> path = request.path;
  if (path.size() > 2 && path[0] == "v1" && path[1] == "models") return "/v1/models";
  std::string name;
  if (path.size() >= 3 && path[0] == "v2" && path[1] == "models" &&
      (path.size() > 3 || path[2] != "stats")) {
    if (path[2] != engine_.name()) {
      // Health routes need no key, so they do not give the name away.
      fail(ErrorKind::not_found, "there is no model {}; {}", quote(path[2]),
           is_health(request) ? "POST /v2/repository/index names the one here"
                              : "the one here is " + quote(engine_.name()));
    }
    const bool has_version = path.size() >= 5 && path[3] == "versions";
    if (has_version && path[4] != model_version)
      fail(ErrorKind::not_found, "there is no version {}; the only one is {}", quote(path[4]),
           model_version);
    name = "{model}";
    path = path.subspan(has_version ? 5 : 3);
  }
  for (const std::string& segment : path) name += "/" + (segment.contains('/') ? "?" : segment);
  return name;
}

const Service::Route& Service::route_for(const HttpRequest& request) const {
  const std::string name = route_name(request);
  if (const auto found = routes_.find(name); found != routes_.end()) return found->second;
  if (name.starts_with("/v2/repository/models/") &&
      (name.ends_with("/load") || name.ends_with("/unload"))) {
    fail(ErrorKind::unsupported,
         "a server has one model for as long as it runs; start another for another model");
  }
  if (routes_.contains("/v1" + name))
    fail(ErrorKind::not_found, "there is no route {}; a client's base URL must end in /v1",
         quote(name));
  fail(ErrorKind::not_found, "there is no route {}; /openapi.json lists them",
       quote(request.target));
}

std::optional<HttpReply> Service::screen(const HttpRequest& request) {
  try {
    check_site(request);
    if (!is_health(request)) check_key(request, keys_, options_.allowed_hosts);
    const Route& route = route_for(request);
    if (route.method != (request.method == "HEAD" ? "GET" : request.method)) {
      HttpReply reply = error_form_for(request)(
          Error(ErrorKind::invalid, fmt::format("this route takes {}", route.method)));
      reply.status = 405;
      reply.headers.emplace_back("Allow", route.method);
      return reply;
    }
    // Or a client without the key could fill the queue through a health route.
    const bool has_body = !request.header("transfer-encoding").empty() ||
                          parse_number<std::uint64_t>(request.header("content-length")) > 1_KiB;
    if (route.method == "GET" && has_body) fail(ErrorKind::invalid, "this route takes no body");
    Admission& admission = engine_.parts().admission;
    const std::optional<Error> refusal = route.runs_model ? admission.refusal() : std::nullopt;
    if (!refusal) return std::nullopt;
    admission.count_failure({}, *refusal);
    return error_form_for(request)(*refusal);
  } catch (const Error& error) {
    return error_form_for(request)(error);
  }
}

void Service::drain(const std::stop_token& give_up) {
  calls_.catch_up();  // Requests that have arrived whole count as taken.
  engine_.drain(give_up);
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
