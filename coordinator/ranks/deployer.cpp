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
      model_(open_model(options_.plan)) {
  watch_files();
  setup_.set_cache_folder(options_.cache_folder.empty()
                              ? ""
                              : std::filesystem::absolute(options_.cache_folder).string());
  setup_.set_cache_bytes(options_.cache_bytes);
}

void Deployer::watch_files() {
  const Model& model = model_->graph.model();
  std::list<WatchedFile> files;
  setup_.clear_files();
  for (const auto& [location, fingerprint] : model.files) {
    WatchedFile& file = files.emplace_back(model.folder / location);
    if (file.fingerprint() != fingerprint)
      fail(ErrorKind::model_changed, "{} was changed while it was being read", quote(location));
    proto::Setup::File& entry = *setup_.add_files();
    entry.mutable_file()->set_path((model.folder / location).string());
    entry.mutable_file()->set_fingerprint(fingerprint);
    entry.set_stamp(file.stamp());
  }
  files_ = std::move(files);
}

void Deployer::keep_files() {
  for (WatchedFile& file : files_) file.check_unchanged();
  if (std::ranges::all_of(files_, &WatchedFile::is_at_path)) return;
  const std::filesystem::path parent =
      setup_.cache_folder().empty() ? cache_home() : std::filesystem::path(setup_.cache_folder());
  spdlog::warn("the model's files have been replaced; the ranks get a copy of the old ones, in {}",
               quote(parent.string()));
  std::filesystem::create_directories(parent);
  auto copies = std::make_unique<ScratchFolder>(std::filesystem::canonical(parent));
  for (const auto& [file, location] :
       std::views::zip(files_, model_->graph.model().files | std::views::keys)) {
    std::filesystem::create_directories((copies->path() / location).parent_path());
    file.copy_to(copies->path() / location);
    file.check_unchanged();
  }
  copies_ = std::move(copies);
  model_->graph.move_files_to(copies_->path());
  watch_files();
}

void Deployer::check_files() {
  for (auto [file, entry] : std::views::zip(files_, setup_.files())) {
    file.check_unchanged();
    if (!file.is_at_path())
      fail(ErrorKind::model_changed,
           "{} was replaced while the ranks were loading it; restart stagepipe",
           quote(entry.file().path()));
  }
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
                            const std::vector<std::uint32_t>& remaining,
                            const std::stop_token& stop) {
  ranks.set_up(setup_);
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
  Partition result = plan_model(model_, resources, choices);
  if (options_.calibrate != Calibrate::no && !calibration_ && remaining.empty()) {
    model_->measured =
        calibration_.emplace(calibrate(*model_, ranks, hosts, resources, options_.calibrate, stop));
    apply_calibration(resources, remaining);
    result = plan_model(model_, resources, choices);
  }
  // Later plans may hold fewer sequences, but none that is running may become too long.
  if (model_->workload.kind == ModelKind::decoder)
    options_.plan.state.max_context = model_->workload.capacity.max_context;
  result.plan.set_calibrated(model_->is_calibrated());
  std::optional<std::uint64_t> queue_bytes;
  const ResourceChoices& given = choices.resources;
  if (!shares_process_ && given.budget_bytes.empty() && given.cluster.empty() &&
      given.saved.empty())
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
  check_files();
  has_deployed_ = true;
  return deployment;
}

}  // namespace stagepipe
