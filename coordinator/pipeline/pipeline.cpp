#include "coordinator/pipeline/pipeline.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "coordinator/pipeline/shared_budget.h"
#include "runtime/system/process_memory.h"
#include "runtime/text/words.h"

namespace stagepipe {
namespace {

Error loading_error() { return {ErrorKind::unavailable, "the model is still loading"}; }
Error stopping_error() { return {ErrorKind::unavailable, "stagepipe is stopping"}; }

void log_plan(const Partition& partition) {
  std::vector<std::string> inputs;
  for (const proto::Plan::Input& input : partition.plan.inputs()) {
    inputs.push_back(input.name() + " " +
                     format_shape({input.shape().begin(), input.shape().end()}));
  }
  std::vector<std::string> weights;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    weights.push_back(format_bytes(stage.weight_bytes()));
  }
  spdlog::info("planned for {}", list(inputs));
  for (const std::string& warning : partition.warnings) spdlog::warn("{}", warning);
  spdlog::info("loading weights on {}: {}", count_of(weights.size(), "rank"), list(weights));
}

}  // namespace

Pipeline::Pipeline(Job& job, Options options, std::function<void()> on_lost)
    : job_(job), options_(std::move(options)), on_lost_(std::move(on_lost)) {
  request_pool_->configure({.limit_bytes = options_.max_queued_bytes});
}

void Pipeline::start(const std::stop_token& stop) {
  std::unique_ptr<SizedModel> model = open_model(options_.plan);

  Uplink uplink = job_.connect(stop);
  ranks_ = std::make_shared<Ranks>(
      std::move(uplink.control), std::chrono::duration<double>(options_.heartbeat_timeout_seconds),
      [this](const Error& error) { lose(error); });
  const std::vector<proto::Host> hosts = ranks_->wait_for_hosts(stop);
  window_ = 2 * hosts.size() + 2;  // At each rank, one being computed and one ready; and slack.
  std::vector<proto::Load> loads = make_plan(std::move(model), hosts);
  trim_heap();
  ranks_->load(std::move(loads), stop);

  const Scheduler::Limits limits{.window = window_, .max_waiting = options_.max_queued_requests};
  auto dispatcher = std::make_shared<Dispatcher>(std::move(uplink.frames), limits);
  const std::scoped_lock lock(mutex_);
  if (loss_) throw Error(*loss_);
  dispatcher_ = std::move(dispatcher);
  started_ = true;
}

std::vector<proto::Load> Pipeline::make_plan(std::unique_ptr<SizedModel> model,
                                             const std::vector<proto::Host>& hosts) {
  std::vector<Resources> resources = share_hosts(hosts, options_.plan.resources);
  const SharedBudget shared(*model, window_);
  if (job_.shares_process()) resources.front().reserved_bytes = shared.reserved_bytes();
  const Partition result = plan_model(model, resources, options_.plan);
  signature_ = Signature::of(model->graph, model->sizes);
  plan_ = result.plan;
  log_plan(result);

  std::vector<proto::Load> loads;
  const auto count = static_cast<std::uint32_t>(hosts.size());
  for (proto::Program& program : extract_programs(model->graph, result.stages)) {
    const auto rank = static_cast<std::uint32_t>(loads.size());
    proto::Load& load = loads.emplace_back();
    *load.mutable_stage() = plan_.stages(static_cast<int>(rank));
    *load.mutable_program() = std::move(program);
    load.set_previous_rank((rank + count - 1) % count);
    load.set_next_rank((rank + 1) % count);
    load.set_profiling(options_.plan.cuts.one_node_per_step);
    load.set_step_timeout_seconds(options_.step_timeout_seconds);
    load.set_heartbeat_timeout_seconds(options_.heartbeat_timeout_seconds);
  }
  if (job_.shares_process()) {
    const std::uint64_t queue_bytes =
        std::min(options_.max_queued_bytes, shared.queue_bytes(plan_.stages(0)));
    request_pool_->configure({.limit_bytes = queue_bytes, .max_idle_bytes = 4_MiB});
    loads.front().set_coordinator_bytes(queue_bytes + SharedBudget::server_bytes);
  }
  return loads;
}

std::optional<Error> Pipeline::why_not_ready() const {
  const std::scoped_lock lock(mutex_);
  return refusal_ || started_ ? refusal_ : loading_error();
}

void Pipeline::require_started() const {
  const std::scoped_lock lock(mutex_);
  if (!started_) throw refusal_.value_or(loading_error());
}

const Signature& Pipeline::signature() const {
  require_started();
  return signature_;
}

const proto::Plan& Pipeline::plan() const {
  require_started();
  return plan_;
}

proto::Report Pipeline::report() {
  require_started();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Ranks> ranks = ranks_;
  lock.unlock();
  if (!ranks) throw stopping_error();
  return ranks->report();
}

proto::Profile Pipeline::profile() { return ranks_->profile(); }

void Pipeline::submit(NumberedValues inputs, Dispatcher::OnResult on_result) {
  std::unique_lock lock(mutex_);
  if (refusal_ || !started_) {
    const Error refusal = refusal_.value_or(loading_error());
    lock.unlock();
    on_result(std::unexpected(refusal));
    return;
  }
  const std::shared_ptr<Dispatcher> dispatcher = dispatcher_;
  lock.unlock();
  dispatcher->submit(std::move(inputs),
                     [this, on_result = std::move(on_result)](Dispatcher::Result result) mutable {
                       if (!result && result.error().kind() == ErrorKind::model_changed)
                         refuse_from_now(result.error());
                       on_result(std::move(result));
                     });
}

void Pipeline::drain(const std::stop_token& give_up) {
  refuse_from_now(stopping_error());
  if (!dispatcher_) return;
  const std::stop_callback fail_the_rest(give_up, [&] { dispatcher_->fail_all(stopping_error()); });
  dispatcher_->wait_until_idle();
}

void Pipeline::stop() {
  refuse_from_now(stopping_error());
  if (dispatcher_) dispatcher_->fail_all(stopping_error());
  std::unique_lock lock(mutex_);
  std::shared_ptr<Ranks> ranks = std::exchange(ranks_, nullptr);
  std::shared_ptr<Dispatcher> dispatcher = std::exchange(dispatcher_, nullptr);
  lock.unlock();
  ranks.reset();
  dispatcher.reset();
  job_.end(loss() ? Job::Ending::forced : Job::Ending::orderly);
}

std::optional<Error> Pipeline::loss() const {
  const std::scoped_lock lock(mutex_);
  return loss_;
}

void Pipeline::lose(const Error& error) {
  std::unique_lock lock(mutex_);
  loss_ = refusal_ = error;
  const std::shared_ptr<Dispatcher> dispatcher = dispatcher_;
  lock.unlock();
  if (dispatcher) dispatcher->fail_all(error);
  on_lost_();
}

void Pipeline::refuse_from_now(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return;
  refusal_ = error;
  if (error.kind() == ErrorKind::model_changed) spdlog::error("{}", error.what());
}

}  // namespace stagepipe
