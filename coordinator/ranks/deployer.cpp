#include "coordinator/ranks/deployer.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "base/host.h"
#include "base/printable.h"
#include "base/process_memory.h"
#include "base/words.h"
#include "coordinator/dispatch/window.h"
#include "coordinator/ranks/loads.h"
#include "coordinator/ranks/shared_budget.h"
#include "partitioner/planning/planning.h"

namespace stagepipe {
namespace {

void log_plan(const Partition& partition, const Workload& workload) {
  std::vector<std::string> inputs;
  for (const proto::Plan::Input& input : partition.plan.inputs())
    inputs.push_back(input.name() + " " +
                     format_shape({input.shape().begin(), input.shape().end()}));
  std::vector<std::string> weights;
  int replicas = 0;
  for (const proto::Plan::Stage& stage : partition.plan.stages()) {
    weights.push_back(format_bytes(stage.weight_bytes()));
    replicas = std::max(replicas, stage.replica() + 1);
  }
  if (workload.kind == ModelKind::decoder) {
    for (const std::string& line : describe_decoder_plan(partition.plan)) spdlog::info("{}", line);
  } else {
    spdlog::info("planned for {}", list(inputs));
  }
  for (const std::string& line : describe_devices(partition.plan)) spdlog::info("{}", line);
  for (const std::string& warning : partition.warnings) spdlog::warn("{}", warning);
  spdlog::info("loading weights on {}{}: {}", count_of(weights.size(), "rank"),
               replicas > 1 ? fmt::format(", as {} replicas", replicas) : "", list(weights));
}

// For other ranks than the user planned for, the cuts that they chose no longer apply.
void give_other_ranks(PlanChoices& choices, std::vector<RankChoices> ranks) {
  choices.resources = {.cluster = std::move(ranks)};
  if (choices.cuts.replicas != 1 || (choices.cuts.saved && has_replicas(*choices.cuts.saved)))
    choices.cuts.replicas = CutChoices::automatic;
  choices.cuts.saved.reset();
  choices.cuts.cut_after.clear();
}

// A rank whose device has gone only relays, as long as any other can work.
void do_without_lost_devices(PlanChoices& choices, const std::vector<proto::Host>& hosts) {
  std::vector<RankChoices> ranks;
  std::vector<std::string> losses;
  for (const auto& [number, host] : std::views::enumerate(hosts)) {
    RankChoices& rank = ranks.emplace_back(choices.resources.of_rank(number));
    if (!host.has_devices()) continue;
    try {
      std::ignore = choose_adapter(host.devices(), rank.device.value_or(DeviceChoice()), 0);
    } catch (const Error& error) {
      rank.budget_bytes = 0;
      losses.push_back(
          fmt::format("rank {} on {} only relays: {}", number, host.name(), error.what()));
    }
  }
  if (losses.empty() ||
      std::ranges::all_of(ranks, [](auto& rank) { return rank.budget_bytes == 0U; }))
    return;
  for (const std::string& loss : losses) spdlog::warn("{}", loss);
  give_other_ranks(choices, std::move(ranks));
}

}  // namespace

Deployer::Deployer(DeployOptions options, bool shares_process)
    : options_(std::move(options)),
      shares_process_(shares_process),
      model_(open_model(options_.plan)),
      files_(*model_) {
  if (model_->draft) draft_files_.emplace(*model_->draft);
  if (!options_.cache_folder.empty())
    options_.cache_folder = std::filesystem::absolute(options_.cache_folder);
}

void Deployer::keep_files() {
  const std::filesystem::path parent =
      options_.cache_folder.empty() ? cache_home() : options_.cache_folder;
  files_.keep(*model_, parent);
  if (draft_files_) draft_files_->keep(*model_->draft, parent);
}

proto::Setup Deployer::setup() const {
  proto::Setup setup;
  setup.set_cache_folder(options_.cache_folder.string());
  setup.set_cache_bytes(options_.cache_bytes);
  files_.add_to(setup);
  if (draft_files_) draft_files_->add_to(setup);
  return setup;
}

// After a loss, groups are as large as still gives every rank a place.
void Deployer::regroup(std::size_t rank_count) {
  std::uint32_t size = options_.plan.tensor_parallel.value_or(1);
  while (rank_count % size != 0) --size;
  if (size != model_->group_size()) model_ = model_->regrouped(size, options_.plan);
}

void Deployer::apply_calibration(std::vector<Resources>& resources,
                                 const std::vector<std::uint32_t>& remaining) const {
  for (int rank = 0; calibration_ && rank < std::ssize(resources); ++rank) {
    const int first_number = remaining.empty() ? rank : static_cast<int>(remaining[rank]);
    if (first_number >= calibration_->ranks_size()) continue;
    resources[rank].speed *= calibration_->ranks(first_number).pace() / resources[rank].pace();
    resources[rank].link_bytes_per_second =
        calibration_->ranks(first_number).link_bytes_per_second();
  }
}

Deployment Deployer::deploy(Ranks& ranks, std::vector<proto::Host> hosts,
                            const std::vector<std::string>& places,
                            const std::vector<std::uint32_t>& remaining,
                            const std::stop_token& stop) {
  ranks.set_up(setup());
  if (has_deployed_) regroup(hosts.size());
  PlanChoices choices = options_.plan;
  if (!remaining.empty()) {
    const auto as_at_first = std::bind_front(&ResourceChoices::of_rank, options_.plan.resources);
    give_other_ranks(
        choices, remaining | std::views::transform(as_at_first) | std::ranges::to<std::vector>());
  }
  if (choices.resources.has_devices()) {
    ranks.list_devices(
        hosts, [&](std::uint32_t rank) { return choices.resources.wants_device(rank); }, stop);
  }
  if (has_deployed_) do_without_lost_devices(choices, hosts);
  std::vector<Resources> resources = share_hosts(hosts, choices.resources);
  if (const auto first = std::ranges::find_if(resources, &Resources::has_device);
      first != resources.end()) {
    choices.try_device = [&, first](proto::Program program) {
      first->device.give_to(program);
      return ranks.try_device(static_cast<std::uint32_t>(first - resources.begin()), program, stop);
    };
  }
  const SharedBudget shared(*model_, Window(hosts.size(), false).size());
  if (shares_process_)
    resources.front().reserved_bytes =
        std::max(resources.front().reserved_bytes, shared.reserved_bytes());
  apply_calibration(resources, remaining);
  const auto plan = [&] {
    if (options_.account == nullptr) return plan_model(model_, resources, choices);
    const Workload& workload = model_->workload;
    const bool is_decoder = workload.kind == ModelKind::decoder;
    return options_.account->claim(
        {places, hosts, resources, choices.resources,
         is_decoder ? wanted_context(workload.decoding.decoder, choices.state) : 0,
         [&](const std::vector<Resources>& offered) {
           return plan_model(model_, offered, choices);
         }});
  };
  Partition result = plan();
  if (options_.calibrate != Calibrate::no && !calibration_ && remaining.empty()) {
    model_->measured =
        calibration_.emplace(calibrate(*model_, ranks, hosts, resources, options_.calibrate, stop));
    apply_calibration(resources, remaining);
    result = plan();
  }
  // Later plans may hold fewer sequences, but none that is running may become too long.
  if (model_->workload.kind == ModelKind::decoder)
    options_.plan.state.max_context = model_->workload.capacity.max_context;
  result.plan.set_calibrated(model_->is_calibrated());
  std::optional<std::uint64_t> queue_bytes;
  const ResourceChoices& given = choices.resources;
  if (!shares_process_ && given.budget_bytes.empty() && given.cluster.empty() &&
      given.saved.empty() && options_.account == nullptr)
    queue_bytes = take_queue_from_budgets(result.plan, hosts, options_.max_queued_bytes);
  log_plan(result, model_->workload);

  Deployment deployment{result.plan, model_->signature(), model_->workload, queue_bytes};
  std::vector<proto::Load> loads = make_loads(*model_, result, resources);
  for (proto::Load& load : loads) {
    load.set_step_timeout_seconds(options_.step_timeout_seconds);
    load.set_profiling(choices.cuts.one_node_per_segment);
  }
  if (shares_process_) {
    deployment.queue_bytes =
        std::min(options_.max_queued_bytes, shared.queue_bytes(result.plan.stages(0)));
    loads.front().set_coordinator_bytes(*deployment.queue_bytes + SharedBudget::server_bytes);
    model_.reset();
  }
  trim_heap();
  ranks.load(std::move(loads), std::chrono::duration<double>(options_.start_timeout_seconds), stop);
  files_.check();
  if (draft_files_) draft_files_->check();
  has_deployed_ = true;
  return deployment;
}

}  // namespace stagepipe
