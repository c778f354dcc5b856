#include "engine/catalog/repository.h"

#include <ranges>

#include <spdlog/spdlog.h>

#include "base/host.h"
#include "base/pause.h"
#include "engine/launch.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

constexpr std::size_t max_orders = 256;  // Loads and unloads that wait. Past it, `overloaded`.

Error closing_error() { return {ErrorKind::draining, "stagepipe is stopping"}; }

// Each host has the budgets of the server's ranks that are placed on it.
std::map<std::string, std::uint64_t> take_host_budgets(EngineOptions& defaults) {
  ResourceChoices& resources = defaults.plan().resources;
  const std::uint32_t rank_count = defaults.rank_count.value_or(1);
  check_choices(resources, rank_count);
  std::map<std::string, std::uint64_t> budgets;
  for (const auto& [rank, host] :
       std::views::enumerate(LaunchedJob(launch_options(defaults, rank_count)).places())) {
    if (const std::optional<std::uint64_t> bytes = resources.of_rank(rank).budget_bytes)
      budgets[host] += *bytes;
  }
  resources.budget_bytes.clear();
  return budgets;
}

}  // namespace

Repository::Repository(RepositoryOptions options, EngineOptions defaults)
    : options_(std::move(options)), defaults_(std::move(defaults)) {
  if (std::error_code missing; !std::filesystem::is_directory(options_.folder, missing))
    fail(ErrorKind::invalid, "--model-repository: {} is not a folder",
         quote(options_.folder.string()));
  if (!options_.first_models.empty() && options_.mode != RepositoryOptions::Mode::on_request)
    fail(ErrorKind::invalid,
         "--load-model needs --model-control-mode explicit; the other modes load all");
  if (!defaults_.rank_count && !defaults_.hostfile.empty())
    fail(ErrorKind::invalid, "--hostfile needs --ranks");
  options_.folder = std::filesystem::absolute(options_.folder);
  ledger_ = std::make_unique<Ledger>(take_host_budgets(defaults_));
  // From what the ledger leaves of this host.
  const auto spare = static_cast<double>(share_hosts({describe_host()}, {}).front().budget_bytes) *
                     2 * queue_share / budgets_share;
  defaults_.pipeline.shared_request_pool = std::make_shared<Pool>(
      Pool::Options{.limit_bytes = std::min(defaults_.pipeline.max_queued_bytes,
                                            static_cast<std::uint64_t>(spare))});
}

void Repository::start(const std::stop_token& stop) {
  const std::stop_callback interrupt(stop, [this] { closing_.request_stop(); });
  const bool polls = options_.mode == RepositoryOptions::Mode::poll;
  std::vector<std::string> names = options_.first_models;
  if (options_.mode == RepositoryOptions::Mode::none || std::ranges::contains(names, "*"))
    names = model_names_in(options_.folder);
  if (options_.mode == RepositoryOptions::Mode::none && names.empty())
    fail(ErrorKind::invalid, "{} has no model; put one in NAME/1/model.onnx",
         quote(options_.folder.string()));
  const auto on_control = [this](auto work) {
    std::packaged_task<void()> task(std::move(work));
    std::future<void> done = task.get_future();
    control_.post(std::move(task));
    return done;
  };
  on_control([&] {
    for (const std::string& name : names) bring_up_to_date(name);
    if (polls) poll(true);
  }).get();
  has_started_ = true;
  if (!polls) return;
  poller_ = std::jthread([this, on_control] {
    const auto period = std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(options_.poll_seconds));
    while (pause_for(period, closing_.get_token())) on_control([this] { poll(false); }).wait();
  });
}

Error Repository::why_absent(const std::string& name) const {
  if (closing_.stop_requested()) return closing_error();
  const std::scoped_lock lock(mutex_);
  const auto noted = notes_.find(name);
  if (noted != notes_.end() && noted->second.state != "LOADING")
    return {ErrorKind::not_found,
            fmt::format("model {} is not loaded: {}", quote(name), noted->second.reason)};
  if (noted != notes_.end() || !has_started_)
    return {ErrorKind::unavailable, "the model is still loading"};
  const auto names = switchboard_.served() | std::views::keys | std::ranges::to<std::vector>();
  return {ErrorKind::not_found,
          fmt::format("there is no model {} loaded; {}", quote(name),
                      names.empty() ? "none is" : "these are: " + list(names))};
}

Catalog::Lease Repository::find(const ModelName& model) const {
  if (Lease engine = switchboard_.find(model)) return engine;
  throw why_absent(model.name);
}

void Repository::use(const Wish& wish, OnEngine on_engine) {
  try {
    if (!switchboard_.use(wish, on_engine)) throw why_absent(wish.model.name);
  } catch (const Error& error) {
    on_engine(std::unexpected(error));
  }
}

std::vector<Catalog::Lease> Repository::engines() const { return switchboard_.engines(); }

std::vector<Catalog::Entry> Repository::index() const {
  std::vector<Entry> entries;
  for (const Lease& engine : engines()) entries.push_back(entry_of(*engine));
  for (const Lease& engine : switchboard_.retiring())
    entries.push_back({engine->name(), engine->parts().options.version, "UNLOADING"});
  {
    const std::scoped_lock lock(mutex_);
    entries.append_range(notes_ | std::views::values);
  }
  for (const std::string& name : model_names_in(options_.folder)) {
    if (!std::ranges::contains(entries, as_utf8(name), &Entry::name))
      entries.push_back({as_utf8(name)});
  }
  std::ranges::stable_sort(entries, {}, &Entry::name);
  return entries;
}

std::optional<Error> Repository::why_not_ready() const {
  if (closing_.stop_requested()) return closing_error();
  if (!has_started_) return Error(ErrorKind::unavailable, "the models are still loading");
  // Probes need no key, so this names none.
  for (const Lease& engine : engines()) {
    if (engine->parts().pipeline.why_not_ready())
      return Error(ErrorKind::unavailable,
                   "a model is not ready; POST /v2/repository/index says which");
  }
  return std::nullopt;
}

proto::Report Repository::report(const ModelName& model) const {
  proto::Report report;
  ledger_->fill_in(report);
  if (!model.name.empty()) {
    add_report(*find(model), report);
    return report;
  }
  std::vector<Lease> all = engines();
  all.append_range(switchboard_.retiring());
  for (const Lease& engine : all) {
    try {
      add_report(*engine, report);
    } catch (const Error& error) {
      if (!is_transient(error.kind())) throw;
    }
  }
  return report;
}

void Repository::order(OnDone& on_done, std::move_only_function<void(OnDone&)> work) {
  if (options_.mode != RepositoryOptions::Mode::on_request)
    fail(ErrorKind::unsupported,
         "to load and unload on request, start the server with --model-control-mode explicit");
  if (order_count_ >= max_orders)
    fail(ErrorKind::overloaded, "{} loads and unloads are waiting; try again later", max_orders);
  const std::scoped_lock lock(mutex_);
  if (closing_.stop_requested()) throw closing_error();
  ++order_count_;
  control_.post([this, work = std::move(work), done = std::move(on_done)]() mutable {
    --order_count_;
    try {
      if (closing_.stop_requested()) throw closing_error();
      work(done);
    } catch (const std::exception& exception) {
      done(to_error(exception));
    }
  });
}

void Repository::load(const std::string& name, OnDone& on_done) {
  order(on_done, [this, name](OnDone& done) {
    bring_up_to_date(name);
    done(std::nullopt);
  });
}

void Repository::unload(const std::string& name, OnDone& on_done) {
  order(on_done, [this, name](OnDone& done) {
    if (!switchboard_.served().contains(name) &&
        !std::ranges::contains(model_names_in(options_.folder), name))
      fail(ErrorKind::not_found, "the repository has no model {}", quote(name));
    note(name, std::nullopt);
    retire(name, switchboard_.serve(name, {}), std::move(done));
  });
}

void Repository::note(const std::string& name, std::optional<Entry> entry) {
  const std::scoped_lock lock(mutex_);
  notes_.erase(name);
  if (entry) notes_.emplace(name, *std::move(entry));
}

void Repository::drain(const std::stop_token& give_up) {
  {
    const std::scoped_lock lock(mutex_);
    closing_.request_stop();
  }
  poller_ = {};
  control_.finish();
  retirements_.clear();
  std::vector<Lease> all = engines();
  all.append_range(switchboard_.retiring());
  for (const Lease& engine : all) engine->parts().pipeline.begin_to_drain();
  for (const Lease& engine : all) engine->drain(give_up);
}

void Repository::stop() {
  std::stop_source at_once;
  at_once.request_stop();
  drain(at_once.get_token());
  std::vector<std::future<void>> stopping;
  for (const std::vector<Lease>& some : {engines(), switchboard_.retiring()}) {
    for (const Lease& engine : some)
      stopping.push_back(std::async(std::launch::async, [engine] { engine->stop(); }));
  }
}

void Repository::wait_for_calls() {
  for (const std::vector<Lease>& some : {engines(), switchboard_.retiring()}) {
    for (const Lease& engine : some) engine->parts().admission.wait_until_none_is_open();
  }
}

}  // namespace stagepipe
