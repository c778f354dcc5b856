#include "partitioner/roles.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>

namespace stagepipe {

std::vector<Role> all_working(const Costs& costs, const std::vector<Resources>& ranks) {
  std::vector<std::size_t> by_budget(ranks.size());
  std::ranges::iota(by_budget, 0);
  std::ranges::stable_sort(by_budget, std::greater(),
                           [&](std::size_t rank) { return ranks[rank].budget_bytes; });
  const auto max_stages = std::ranges::count_if(costs.cuts, &Costs::Cut::allowed) - 1;
  std::vector<Role> roles(ranks.size(), Role::relay);
  for (const std::size_t rank : by_budget | std::views::take(max_stages)) {
    if (ranks[rank].budget_bytes > 0) roles[rank] = Role::work;
  }
  return roles;
}

std::vector<Role> any_working(const std::vector<Resources>& ranks) {
  std::vector<Role> roles;
  roles.reserve(ranks.size());
  for (const Resources& rank : ranks)
    roles.push_back(rank.budget_bytes > 0 ? Role::either : Role::relay);
  return roles;
}

}  // namespace stagepipe
