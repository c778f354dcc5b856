#include "server/api/service.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "base/host.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/words.h"
#include "coordinator/dispatch/trace.h"
#include "engine/parts.h"
#include "server/api/kserve_routes.h"
#include "server/api/metrics.h"
#include "server/api/web_files.h"
#include "server/kserve/json_body.h"
#include "server/kserve/metadata.h"
#include "server/openai/front.h"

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

Service::Options checked(Service::Options options) {
  const bool is_secure =
      options.http.address.is_secure || options.grpc_address.value_or(Address()).is_secure;
  if (is_secure && options.http.tls_certificate.empty())
    fail(ErrorKind::invalid, "an https:// address needs --tls-cert and --tls-key");
  options.allowed_hosts.insert(options.allowed_hosts.end(),
                               {options.http.address.host, describe_host().name()});
  return options;
}

std::vector<Exposure> exposures_of(const Service::Options& options) {
  std::vector<Exposure> all;
  for (const Address& address :
       {options.http.address, options.grpc_address.value_or(options.http.address)})
    all.push_back({address.host, is_loopback(address), !options.http.tls_certificate.empty()});
  return all;
}

std::string route_name(const HttpRequest& request) {
  std::span<const std::string> path = request.path;
  if (path.size() > 2 && path[0] == "v1" && path[1] == "models") return "/v1/models";
  if (path.size() == 5 && path[0] == "v2" && path[1] == "repository" && path[2] == "models")
    return "{repository}/" + path[4];
  std::string name;
  if (path.size() >= 3 && path[0] == "v2" && path[1] == "models" &&
      (path.size() > 3 || path[2] != "stats")) {
    name = "{model}";
    path = path.subspan(path.size() >= 5 && path[3] == "versions" ? 5 : 3);
  }
  for (const std::string& segment : path) name += "/" + (segment.contains('/') ? "?" : segment);
  return name;
}

// KServe answers a readiness probe with 400, where other routes would give 503.
HttpReply readiness_reply(const std::optional<std::string>& name,
                          const std::optional<Error>& why_not) {
  return json_reply(readiness(name, why_not), why_not ? 400 : 200);
}

// Health routes need no key, so this gives no model's name away.
HttpReply model_readiness(const Catalog& catalog, const ModelName& model) try {
  return readiness_reply(model.name, catalog.find(model)->parts().pipeline.why_not_ready());
} catch (const Error& error) {
  if (error.kind() != ErrorKind::not_found) return readiness_reply(model.name, error);
  fail(ErrorKind::not_found, "there is no model {}{}; POST /v2/repository/index names those here",
       quote(model.name), model.version.empty() ? "" : " of version " + quote(model.version));
}

// Of the model that is named, or else of the first; and every model's entry.
std::string status_json(const Catalog& catalog, const ModelName& model) {
  const std::vector<Catalog::Lease> all = catalog.engines();
  const std::string name = model.name.empty() && !all.empty() ? all.front()->name() : model.name;
  proto::Status status;
  try {
    status = catalog.find({name, model.version})->parts().pipeline.status_with_history();
  } catch (const Error& error) {
    status.set_state(catalog.why_not_ready() || error.kind() == ErrorKind::unavailable
                         ? "loading"
                         : "unavailable");
    status.set_reason(as_utf8(error.what()));
  }
  status.set_model(as_utf8(name));
  for (const Catalog::Entry& entry : catalog.index()) {
    proto::Status::Model& each = *status.add_models();
    each.set_name(entry.name);
    each.set_version(entry.version);
    each.set_state(entry.state);
    each.set_reason(entry.reason);
  }
  return to_json(status);
}

HttpReply text_error_reply(const std::exception& exception) {
  const Error error = to_error(exception);
  if (error.kind() != ErrorKind::not_found) return openai_error_reply(exception);
  return openai_error_reply(FieldError(error.kind(), error.what(), "model", "model_not_found"));
}

}  // namespace

Service::Service(Catalog& catalog, Options options, std::function<void()> on_stop)
    : catalog_(catalog),
      options_(checked(std::move(options))),
      keys_(options_.keys, exposures_of(options_)),
      on_stop_(std::move(on_stop)),
      calls_(
          catalog, [this](TaskThread::Task task) { server_.post(std::move(task)); },
          options_.http.max_body_bytes),
      server_(options_.http, catalog.request_pool(),
              {.screen = [this](const HttpRequest& request) { return screen(request); },
               .handle =
                   [this](HttpRequest request, Respond respond) {
                     or_error(error_form_for(request), respond,
                              [&] { route_for(request).handle(request, respond); });
                   },
               .is_vital =
                   [](const HttpRequest& request) {
                     return is_health(request) || request.target == "/api/v1/stop";
                   }}) {
  if (!options_.grpc_address) return;
  HttpOptions same = options_.http;
  same.address = *options_.grpc_address;
  grpc_ = std::make_unique<GrpcFront>(catalog, keys_, same);
}

Service::~Service() {
  catalog_.stop();
  grpc_.reset();
  server_.stop_listening();
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    for (Respond& respond : std::exchange(waiting_for_stop_, {})) respond(json_reply(""));
  }
  server_.flush(flush_timeout);
  calls_.finish();
  compiler_->finish();
  catalog_.wait_for_calls();  // For the refusals of what came last.
  reporter_.finish();
}

std::optional<Address> Service::grpc_address() const {
  return grpc_ ? std::optional(grpc_->address()) : std::nullopt;
}

Service::Routes Service::make_routes() {
  const auto get = [](auto reply) {
    return Route{"GET", [reply](HttpRequest& request, Respond& respond) {
                   respond(reply(model_named_by(request)));
                 }};
  };
  const auto get_json = [&](auto json) {
    return get([json](const ModelName& model) { return json_reply(json(model)); });
  };
  const auto runs_model = [this](auto handle, auto... settings) {
    return Route{"POST",
                 [this, handle, settings...](HttpRequest& request, Respond& respond) {
                   handle(calls_, request, respond, settings...);
                 },
                 true};
  };
  const auto of_catalog = [this](auto function) {
    return std::bind_front(function, std::cref(catalog_));
  };
  const Route change{"POST", std::bind_front(&Service::change_repository, this)};

  Routes routes{
      {"/v2", get_json([](const ModelName&) { return server_metadata(); })},
      {"/v2/health/live", get_json([](const ModelName&) { return R"({"live":true})"; })},
      {"/v2/health/ready", get([this](const ModelName&) {
         return readiness_reply(std::nullopt, catalog_.why_not_ready());
       })},
      {"/v2/models/stats", get_json(of_catalog(model_statistics))},
      {"/v2/repository/index",
       {"POST",
        [this](HttpRequest& request, Respond& respond) {
          respond(json_reply(repository_index(catalog_, wants_only_ready(request.body))));
        }}},
      {"{repository}/load", change},
      {"{repository}/unload", change},
      {"{model}", get_json(of_catalog(model_metadata))},
      {"{model}/ready", get(of_catalog(model_readiness))},
      {"{model}/stats", get_json(of_catalog(model_statistics))},
      {"{model}/config",
       get_json([this](const ModelName& model) { return model_config(*catalog_.find(model)); })},
      {"{model}/infer", runs_model(handle_infer)},
      {"{model}/generate", runs_model(handle_generate, false)},
      {"{model}/generate_stream", runs_model(handle_generate, true)},
      {"/metrics", get([this](const ModelName&) {
         return text_reply(metrics_text(catalog_), "text/plain; version=0.0.4; charset=utf-8");
       })},
      {"/api/v1/plan", get_json([this](const ModelName& model) {
         return to_json(catalog_.find(model)->parts().pipeline.plan());
       })},
      {"/api/v1/status", get_json(of_catalog(status_json))},
      {"/api/v1/memory", on_other_thread([this](const HttpRequest& request) {
         return json_reply(to_json(catalog_.report(model_named_by(request))));
       })},
      {"/api/v1/trace", on_other_thread([this](const HttpRequest& request) {
         const Catalog::Lease engine = catalog_.find(model_named_by(request));
         return json_reply(
             trace_json(engine->parts().pipeline.activity().latest(trace_length(request))));
       })},
      {"/api/v1/stop", {"POST", [this](HttpRequest&, Respond& respond) { ask_to_stop(respond); }}},
  };
  for (const WebFile& file : web_files()) {
    routes[file.name == "index.html" ? "" : "/" + std::string(file.name)] =
        get([&file](const ModelName&) { return web_reply(file); });
  }
  add_text_routes(routes);
  return routes;
}

void Service::change_repository(const HttpRequest& request, Respond& respond) {
  std::ranges::for_each(parameter_names(request.body), check_load_parameter);
  const auto later = std::make_shared<Respond>(std::move(respond));
  Catalog::OnDone on_done = [later](const std::optional<Error>& error) {
    (*later)(error ? error_reply(*error) : json_reply(""));
  };
  try {
    request.path[4] == "load" ? catalog_.load(request.path[3], on_done)
                              : catalog_.unload(request.path[3], on_done);
  } catch (const Error& error) {
    on_done(error);
  }
}

void Service::add_text_routes(Routes& routes) {
  for (const std::string_view route : OpenAiFront::routes) {
    const auto handle = [this, route](HttpRequest& request, Respond& respond) {
      const auto body = std::make_shared<boost::json::value>();
      // Its bytes stay in the queue's count for as long as it may wait.
      const auto read_name = [body](const HttpRequest& whole) {
        *body = parse_request_json(whole.body.text());
        return Fields(*body).text("model").value_or("");
      };
      const auto submit = [this, route, body](Engine& engine, HttpRequest& whole, Call& call,
                                              Respond& answer) {
        whole.body = {};
        OpenAiFront(engine, compiler_).post(route, *body, call, answer);
      };
      calls_.take(std::move(request), std::move(respond),
                  {false, text_error_reply, read_name, submit});
    };
    routes[std::string(route)] = {"POST", handle, true};
  }
  const auto transcribe = [this](HttpRequest& request, Respond& respond) {
    const auto form = std::make_shared<std::optional<AudioForm>>();
    const auto read_name = [form](const HttpRequest& whole) {
      return Fields(form->emplace(parse_form(whole)).others).text("model").value_or("");
    };
    const auto submit = [this, form](Engine& engine, HttpRequest&, Call& call, Respond& answer) {
      if (*form) OpenAiFront(engine, compiler_).transcribe(std::move(**form), call, answer);
    };
    calls_.take(std::move(request), std::move(respond),
                {false, text_error_reply, read_name, submit});
  };
  routes[std::string(OpenAiFront::transcriptions)] = {"POST", transcribe, true};
  routes["/v1/models"] = {
      "GET", [this](HttpRequest& request, Respond& respond) {
        const auto id = request.path | std::views::drop(2);
        or_error(text_error_reply, respond, [&] {
          respond(json_reply(models_json(
              id.empty() ? std::nullopt : std::optional(fmt::to_string(fmt::join(id, "/"))))));
        });
      }};
}

std::string Service::models_json(const std::optional<std::string>& id) const {
  if (id) return OpenAiFront(*catalog_.find({*id}), compiler_).model_json(started_);
  std::map<std::string, std::string> entries;  // Of each one's highest version.
  for (const Catalog::Lease& engine : catalog_.engines())
    entries[engine->name()] = OpenAiFront(*engine, compiler_).model_json(started_);
  return fmt::format(R"({{"object":"list","data":[{}]}})",
                     fmt::join(entries | std::views::values, ","));
}

Service::Route Service::on_other_thread(Replier reply) {
  return {"GET", [this, reply = std::move(reply)](HttpRequest& request, Respond& respond) {
            reporter_.post(
                [&reply, request = std::move(request), later = std::move(respond)]() mutable {
                  or_error(error_reply, later, [&] { later(reply(request)); });
                });
          }};
}

const Service::Route& Service::route_for(const HttpRequest& request) const {
  const std::string name = route_name(request);
  if (const auto found = routes_.find(name); found != routes_.end()) return found->second;
  if (routes_.contains("/v1" + name))
    fail(ErrorKind::not_found, "there is no route {}; a client's base URL must end in /v1",
         quote(name));
  fail(ErrorKind::not_found, "there is no route {}; /openapi.json lists them",
       quote(request.target));
}

// Before its body is read. Where that has the model's name, it is known only if there is just one.
std::optional<Error> Service::early_refusal(const HttpRequest& request) const {
  const bool is_named = request.path.front() == "v2";
  const std::vector<Catalog::Lease> engines =
      is_named ? std::vector{catalog_.find_if_served(model_named_by(request))} : catalog_.engines();
  if (engines.size() != 1 || !engines.front()) return std::nullopt;
  Admission& admission = engines.front()->parts().admission;
  std::optional<Error> refusal = admission.refusal();
  if (refusal) admission.count_failure({}, *refusal);
  return refusal;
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
    return route.runs_model ? early_refusal(request).transform(error_form_for(request))
                            : std::nullopt;
  } catch (const Error& error) {
    return error_form_for(request)(error);
  }
}

void Service::drain(const std::stop_token& give_up) {
  calls_.catch_up();  // Requests that have arrived whole count as taken.
  spdlog::info("stopping: it finishes what it has taken, and takes no more");
  catalog_.drain(give_up);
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
