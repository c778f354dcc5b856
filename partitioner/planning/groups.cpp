#include "partitioner/planning/groups.h"

#include <algorithm>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "base/words.h"
#include "graph/passes/sharing/member_writer.h"
#include "model/walk.h"
#include "partitioner/planning/decoder_sizes.h"

namespace stagepipe {
namespace {

// The slowest of the links within groups of `size`, as a meeting feels it.
struct MeetingLink {
  MeetingLink(std::span<const Resources> ranks, std::size_t size) {
    constexpr double copied_bytes_per_second = 4e9;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      if (rank % size == size - 1) continue;
      const double rate = ranks[rank].link_bytes_per_second;
      latency_seconds = std::max(latency_seconds, ranks[rank].link_latency_seconds);
      seconds_per_byte =
          std::max(seconds_per_byte,
                   static_cast<double>(size - 1) / (rate > 0 ? rate : copied_bytes_per_second));
    }
  }

  double latency_seconds = 0;
  double seconds_per_byte = 0;
};

double bytes_per_token(const SizedModel& model, const std::string& name) {
  const ValueType& type = model.sizes.types[model.graph.id_of(name)];
  return static_cast<double>(sizeof(float) * type.fixed_shape().value_or(Shape{0}).back());
}

double least_pace(std::span<const Resources> ranks) {
  return std::ranges::min(ranks | std::views::transform(&Resources::pace));
}

}  // namespace

std::vector<Resources> as_groups(const std::vector<Resources>& ranks, std::uint32_t size) {
  if (size == 1) return ranks;
  if (ranks.size() % size != 0) {
    fail(ErrorKind::invalid,
         "--tensor-parallel {0} needs a multiple of {0} ranks, and has {1}; set --ranks", size,
         ranks.size());
  }
  std::vector<Resources> groups;
  for (const auto members : ranks | std::views::chunk(size)) {
    Resources& group = groups.emplace_back(members.back());  // Its link is the one to the next.
    for (const Resources& member : members) {
      if (member.budget_bytes == 0)
        fail(ErrorKind::invalid,
             "--tensor-parallel needs memory on every rank; none can only relay");
      group.budget_bytes = std::min(group.budget_bytes, member.budget_bytes);
      group.reserved_bytes = std::max(group.reserved_bytes, member.reserved_bytes);
      group.speed = std::min(group.speed, member.pace() / group.threads);
    }
  }
  return groups;
}

CutChoices for_groups(CutChoices choices) {
  if (choices.saved) {
    google::protobuf::erase_if(*choices.saved->mutable_stages(),
                               [](const proto::Plan::Stage& stage) { return stage.member() > 0; });
  }
  return choices;
}

void time_meetings(SizedModel& model, const std::vector<Resources>& ranks) {
  if (model.group_size() == 1) return;
  const MeetingLink link(ranks, model.group_size());
  const double unit = 1e9 * least_pace(ranks);  // A node's time is later divided by the pace.
  const PackedExtent usual = usual_extent(model.workload);
  for (const auto& [position, node] : std::views::enumerate(model.graph.nodes())) {
    if (!is_meeting(*node.proto)) continue;
    TokenTime& time = model.token_times[position];
    time.further_nanoseconds =
        unit * link.seconds_per_byte * bytes_per_token(model, node.proto->input(0));
    time.first_nanoseconds = unit * link.latency_seconds + time.further_nanoseconds;
    model.costs.nodes[position].nanoseconds = static_cast<std::uint64_t>(
        decoding_nanoseconds(model, position, position + 1, usual.tokens, usual.sequences));
  }
}

void add_followers(const SizedModel& model, const std::vector<Resources>& ranks,
                   Partition& partition) {
  if (model.group_size() == 1) return;
  Partition all;
  for (const auto& [first, bounds] : std::views::zip(partition.plan.stages(), partition.stages)) {
    *all.plan.add_stages() = first;
    all.stages.push_back(bounds);
    for (std::uint32_t number = 1; number < model.group_size(); ++number) {
      const SizedModel& member = model.member(number);
      add_stage(member.graph, member.costs,
                StageTotals::over(member.costs, bounds.front(), bounds.back()),
                ranks[all.stages.size()], first.replica(), all);
      proto::Plan::Stage& stage = *all.plan.mutable_stages()->rbegin();
      stage.set_member(number);
      stage.set_estimated_seconds(first.estimated_seconds());
      stage.set_send_seconds(first.send_seconds());
    }
  }
  for (const auto& [rank, stage] : std::views::enumerate(*all.plan.mutable_stages())) {
    stage.set_rank(static_cast<std::uint32_t>(rank));
    stage.set_budget_bytes(ranks[rank].budget_bytes);
    stage.set_threads(ranks[rank].threads);
  }
  partition.plan.mutable_stages()->Swap(all.plan.mutable_stages());
  partition.plan.set_tensor_parallel(model.group_size());
  partition.stages = std::move(all.stages);
}

void compare_groups_with_stages(const SizedModel& model, const std::vector<Resources>& all,
                                proto::Plan& plan) {
  std::vector<Resources> ranks;
  for (const proto::Plan::Stage& stage : plan.stages()) {
    if (stage.replica() == 0) ranks.push_back(all[stage.rank()]);
  }
  const auto cannot_join = [](const Resources& rank) {
    return rank.has_device() || rank.budget_bytes == 0;
  };
  if (ranks.size() < 2 || std::ranges::any_of(ranks, cannot_join)) return;

  double shared_seconds = 0;
  double other_seconds = 0;
  double meetings = 2;  // For the tokens' vectors, and for the logits.
  double token_bytes = 0;
  for (const auto& [node, time] : std::views::zip(model.graph.nodes(), model.token_times)) {
    const double seconds = time.first_nanoseconds / 1e9 / least_pace(ranks);
    const bool is_attention = is_paged_attention(*node.proto);
    const bool multiplies = is_matrix_product(model.graph, *node.proto);
    if (is_attention) meetings += 2;
    // Each member needs a head.
    if (is_attention && model.group_size() == 1 &&
        integer_attribute(*node.proto, "heads") < std::ssize(ranks))
      return;
    if (multiplies) token_bytes = bytes_per_token(model, node.proto->input(0));  // The last one's.
    if (is_attention || multiplies)
      shared_seconds += seconds * model.group_size();
    else if (!is_meeting(*node.proto))
      other_seconds += seconds;
  }
  const auto token_seconds = [&](std::size_t size) {
    const auto members = static_cast<double>(size);
    const MeetingLink within(ranks, size);
    const double logit_bytes =
        static_cast<double>(sizeof(float) * model.workload.decoding.decoder.vocabulary) / members;
    double seconds = shared_seconds / members + other_seconds + meetings * within.latency_seconds +
                     ((meetings - 1) * token_bytes + logit_bytes) * within.seconds_per_byte;
    for (std::size_t last = size - 1; last < ranks.size(); last += size) {
      const double rate = ranks[last].link_bytes_per_second;
      seconds += ranks[last].link_latency_seconds + (rate > 0 ? token_bytes / rate : 0);
    }
    return seconds;
  };
  plan.set_token_seconds_in_stages(token_seconds(1));
  plan.set_token_seconds_in_groups(
      token_seconds(model.group_size() > 1 ? model.group_size() : ranks.size()));
}

}  // namespace stagepipe
