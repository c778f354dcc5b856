#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "base/correlation_id.h"
#include "coordinator/ranks/ledger.h"
#include "engine/catalog/catalog.h"

namespace stagepipe {

// One version of a model, with its ranks.
struct LoadedVersion {
  std::string stamp;  // Of its files, as it was loaded from them.
  std::unique_ptr<Ledger::Account> account;
  Catalog::Lease engine;
};

// Says which version gets each call, and keeps the calls that must wait while two change places.
// It starts and stops none. Thread-safe.
class Switchboard {
 public:
  using Versions = std::map<std::uint64_t, std::shared_ptr<LoadedVersion>>;

  // Past `max_waiting` calls for one model, more are refused.
  explicit Switchboard(std::size_t max_waiting);

  // Null if no version of it is served. Throws `not_found` if others are, or if the name is left
  // out and there is not just one.
  [[nodiscard]] Catalog::Lease find(const ModelName& model) const;
  // False, with `on_engine` untouched, if no version of it is served.
  [[nodiscard]] bool use(const Catalog::Wish& wish, Catalog::OnEngine& on_engine);

  [[nodiscard]] std::map<std::string, Versions> served() const;
  [[nodiscard]] std::vector<Catalog::Lease> engines() const;
  [[nodiscard]] std::vector<Catalog::Lease> retiring() const;

  // From now on, calls for it wait, but for those that go on with a live sequence.
  void hold(const std::string& name);
  // Has calls go to `versions`, first those that wait. Returns those that they replace, which only
  // their sequences' steps still reach.
  std::vector<std::shared_ptr<LoadedVersion>> serve(const std::string& name, Versions versions);
  // Whether it has no call, lease or sequence. Once that is so, or with `anyway`, a retiring one is
  // forgotten.
  [[nodiscard]] bool is_idle(const std::string& name, const LoadedVersion& version,
                             bool anyway = false);

 private:
  struct Waiter {
    ModelName model;
    Call call;
    Catalog::OnEngine on_engine;
  };
  struct Line {
    // Whether a call may have to wait, or to follow its sequence.
    [[nodiscard]] bool needs_terms() const;
    // Those that know the sequence, the newest last. None while one of its steps is waiting here.
    [[nodiscard]] std::vector<Catalog::Lease> that_go_on_with(const CorrelationId& sequence,
                                                              const ModelName& model,
                                                              bool only_retiring) const;

    Versions versions;
    std::vector<std::shared_ptr<LoadedVersion>> retiring;
    bool is_held = false;
    std::list<Waiter> waiting;
    CorrelationId being_handed_on;  // Of the call that has just left `waiting`.
  };

  [[nodiscard]] std::string full_name(const std::string& name) const;
  [[nodiscard]] static std::expected<Catalog::Lease, Error> pick(const ModelName& model,
                                                                 const Line& line);
  void abandon_earlier(const CorrelationId& sequence, const ModelName& model);
  void drop_hopeless(const std::stop_token& stop);

  std::size_t max_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable_any has_waiters_;
  std::map<std::string, Line>
      lines_;  // Only of models that have a version, if only a retiring one.
  std::size_t waiting_count_ = 0;
  std::jthread janitor_;
};

}  // namespace stagepipe
