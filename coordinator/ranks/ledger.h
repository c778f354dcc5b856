#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "partitioner/partition.h"
#include "proto/control.pb.h"
#include "proto/report.pb.h"

namespace stagepipe {

// What each host has, and what the models on it have claimed. Hosts go by their hostfile's names.
// Thread-safe.
class Ledger {
 public:
  // A model that makes way for another is `replaced` until it is known to go, and then `leaving`.
  enum class Standing : std::uint8_t { staying, replaced, leaving };
  struct Claim {
    std::uint64_t bytes = 0;
    std::uint32_t cores = 0;
  };

  // A model's ranks that have just started.
  struct Wish {
    std::vector<std::string> places;  // Each one's host.
    std::vector<proto::Host> hosts;
    std::vector<Resources> ranks;  // As they would be with the hosts to themselves.
    ResourceChoices choices;
    std::uint32_t context = 0;  // A decoder's, if it gets all that it wants.
    std::function<Partition(const std::vector<Resources>&)> plan;
  };

  // One version of a model. It must not outlive the ledger.
  class Account {
   public:
    // `make_room` blocks until those that are leaving have left; with `true`, the replaced ones
    // too.
    Account(Ledger& ledger, std::string name, std::string label,
            std::function<void(bool)> make_room);
    ~Account();
    Account(const Account&) = delete;
    Account& operator=(const Account&) = delete;

    // Plans within what is free, and claims the plan's budgets in place of any earlier claim. Only
    // a first plan has room made for it, and only if it then fits. Throws `does_not_fit`.
    [[nodiscard]] Partition claim(const Wish& wish);
    void release();
    void set_standing(Standing standing);

   private:
    friend Ledger;

    [[nodiscard]] Partition plan_beside(const Wish& wish, Standing last_counted, double share);
    [[nodiscard]] Partition plan_modestly(const Wish& wish, Standing last_counted);
    [[nodiscard]] Claim others_on(const std::string& host, Standing last_counted) const;
    [[nodiscard]] std::string describe_hosts(const Wish& wish) const;

    Ledger& ledger_;
    std::string name_;
    std::string label_;
    std::function<void(bool)> make_room_;
    Standing standing_ = Standing::staying;
    std::map<std::string, Claim> claims_;
  };

  // A host that is not in `memory_bytes` has the usual share of what is free when it is first seen.
  explicit Ledger(std::map<std::string, std::uint64_t> memory_bytes)
      : given_bytes_(std::move(memory_bytes)) {}

  void fill_in(proto::Report& report) const;

 private:
  void note_hosts(const Wish& wish);

  std::map<std::string, std::uint64_t> given_bytes_;
  std::mutex planning_mutex_;  // From a look at the claims until the new one stands.
  mutable std::mutex mutex_;   // For the rest, and for each account's standing and claims.
  std::map<std::string, Claim> capacities_;
  std::list<Account*> accounts_;
};

}  // namespace stagepipe
