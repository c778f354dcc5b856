#include "coordinator/ranks/ledger.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/words.h"

namespace stagepipe {
namespace {

// Requests may be larger than planned, and a budget is all that they can have.
std::uint64_t with_headroom(const proto::Plan::Stage& stage) {
  const std::uint64_t needed = std::min(stage.estimated_bytes(), stage.budget_bytes());
  return needed +
         std::min((stage.budget_bytes() - needed) / 8, std::max<std::uint64_t>(needed, 1_GiB));
}

}  // namespace

Ledger::Account::Account(Ledger& ledger, std::string name, std::string label,
                         std::function<void(bool)> make_room)
    : ledger_(ledger),
      name_(std::move(name)),
      label_(std::move(label)),
      make_room_(std::move(make_room)) {
  const std::scoped_lock lock(ledger_.mutex_);
  ledger_.accounts_.push_back(this);
}

Ledger::Account::~Account() {
  const std::scoped_lock lock(ledger_.mutex_);
  ledger_.accounts_.remove(this);
}

void Ledger::Account::release() {
  const std::scoped_lock lock(ledger_.mutex_);
  claims_.clear();
}

void Ledger::Account::set_standing(Standing standing) {
  const std::scoped_lock lock(ledger_.mutex_);
  standing_ = standing;
}

void Ledger::note_hosts(const Wish& wish) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [place, host] : std::views::zip(wish.places, wish.hosts)) {
    const Resources alone = share_hosts({host}, {}).front();
    const auto given = given_bytes_.find(place);
    capacities_.try_emplace(place, given != given_bytes_.end() ? given->second : alone.budget_bytes,
                            alone.threads);
  }
}

// A model's own versions take turns with its cores.
Ledger::Claim Ledger::Account::others_on(const std::string& host, Standing last_counted) const {
  Claim all;
  for (const Account* other : ledger_.accounts_) {
    const auto claim = other->claims_.find(host);
    if (other == this || other->standing_ > last_counted || claim == other->claims_.end()) continue;
    all.bytes += claim->second.bytes;
    if (other->name_ != name_) all.cores += claim->second.cores;
  }
  return all;
}

// Ranks without a budget of their own get `share` of what is left on their host.
Partition Ledger::Account::plan_beside(const Wish& wish, Standing last_counted, double share) {
  std::vector<Resources> ranks = wish.ranks;
  std::unique_lock lock(ledger_.mutex_);
  for (const auto& [host, capacity] : ledger_.capacities_) {
    const Claim taken = others_on(host, last_counted);
    const std::uint64_t free = capacity.bytes - std::min(capacity.bytes, taken.bytes);
    std::uint64_t asked = 0;
    std::vector<Resources*> sharers;
    const auto count = static_cast<std::uint32_t>(std::ranges::count(wish.places, host));
    for (const auto [number, rank] : std::views::enumerate(ranks)) {
      if (wish.places[number] != host) continue;
      const RankChoices chosen = wish.choices.of_rank(number);
      asked += chosen.budget_bytes.value_or(0);
      if (!chosen.budget_bytes) sharers.push_back(&rank);
      const std::uint32_t spare_cores = capacity.cores - std::min(capacity.cores, taken.cores);
      if (!chosen.threads) rank.threads = std::clamp(spare_cores / count, 1U, rank.threads);
    }
    if (asked > free)
      fail(ErrorKind::does_not_fit, "its parameter memory asks for {} on {}", format_bytes(asked),
           host);
    for (Resources* rank : sharers) {
      const auto each =
          static_cast<std::uint64_t>(share * static_cast<double>(free - asked)) / sharers.size();
      rank->budget_bytes = std::max<std::uint64_t>(each, 1);
    }
  }
  lock.unlock();
  return wish.plan(ranks);
}

// A decoder's cache would fill all that it is offered.
Partition Ledger::Account::plan_modestly(const Wish& wish, Standing last_counted) {
  if (wish.context > 0) {
    try {
      Partition modest = plan_beside(wish, last_counted, 0.4);
      if (modest.plan.max_context() >= wish.context) return modest;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::does_not_fit) throw;
    }
  }
  return plan_beside(wish, last_counted, 1);
}

std::string Ledger::Account::describe_hosts(const Wish& wish) const {
  const std::scoped_lock lock(ledger_.mutex_);
  std::string lines;
  for (const std::string& host : std::set(std::from_range, wish.places)) {
    std::vector<std::string> holders;
    for (const Account* other : ledger_.accounts_) {
      if (other != this && other->claims_.contains(host))
        holders.push_back(
            fmt::format("{} holds {}", other->label_, format_bytes(other->claims_.at(host).bytes)));
    }
    lines += fmt::format("\n  {} has {} for all models{}{}", host,
                         format_bytes(ledger_.capacities_.at(host).bytes),
                         holders.empty() ? "" : ": ", list(holders));
  }
  return lines;
}

Partition Ledger::Account::claim(const Wish& wish) {
  ledger_.note_hosts(wish);
  std::unique_lock planning(ledger_.planning_mutex_);
  const std::function<void(bool)> make_room = std::exchange(make_room_, nullptr);
  std::optional<Partition> best;
  Standing counted = Standing::leaving;
  std::string refusal;
  // Others make way only if it then fits, or has a longer context.
  for (const Standing last_counted : {Standing::leaving, Standing::replaced, Standing::staying}) {
    try {
      Partition offer = plan_modestly(wish, last_counted);
      if (!best || offer.plan.max_context() > best->plan.max_context()) {
        best = std::move(offer);
        counted = last_counted;
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::does_not_fit) throw;
      refusal = error.what();
    }
    if (!make_room || (best && best->plan.max_context() >= wish.context)) break;
  }
  if (!best) throw Error(ErrorKind::does_not_fit, refusal + describe_hosts(wish));
  if (counted != Standing::leaving) {
    planning.unlock();
    make_room(counted == Standing::staying);
    return claim(wish);
  }
  // A plan also shapes its model, and the last one made may not be this one.
  Partition partition = best->plan.max_context() >= wish.context || !make_room
                            ? *std::move(best)
                            : plan_modestly(wish, counted);

  const std::scoped_lock lock(ledger_.mutex_);
  claims_.clear();
  for (proto::Plan::Stage& stage : *partition.plan.mutable_stages()) {
    const RankChoices chosen = wish.choices.of_rank(stage.rank());
    if (!chosen.budget_bytes) stage.set_budget_bytes(with_headroom(stage));
    Claim& own = claims_[wish.places[stage.rank()]];
    own.bytes += std::max(stage.budget_bytes(), stage.process_bytes());
    own.cores += stage.node_count() > 0 ? chosen.threads.value_or(0) : 0;
  }
  return partition;
}

void Ledger::fill_in(proto::Report& report) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, capacity] : capacities_) {
    proto::Report::Host& host = *report.add_hosts();
    host.set_name(name);
    host.set_memory_bytes(capacity.bytes);
    host.set_cores(capacity.cores);
    for (const Account* account : accounts_) {
      const auto claim = account->claims_.find(name);
      if (claim == account->claims_.end()) continue;
      host.set_claimed_bytes(host.claimed_bytes() + claim->second.bytes);
      host.set_reserved_cores(host.reserved_cores() + claim->second.cores);
    }
  }
}

}  // namespace stagepipe
