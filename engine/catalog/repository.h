#pragma once

#include <future>

#include "base/task_thread.h"
#include "engine/catalog/switchboard.h"
#include "engine/options/engine_options.h"
#include "store/repository/layout.h"

namespace stagepipe {

struct RepositoryOptions {
  enum class Mode : std::uint8_t { none, on_request, poll };

  std::filesystem::path folder;
  Mode mode = Mode::none;
  std::vector<std::string> first_models;  // For `on_request`. "*" is all.
  double poll_seconds = 5;
};

// The models in a folder of Triton's layout, each version on ranks of its own. One is loaded at a
// time, beside the one that it replaces if there is room for both.
class Repository final : public Catalog {
 public:
  // `defaults` hold for every model, but that their memory is for all together. Throws `invalid`.
  Repository(RepositoryOptions options, EngineOptions defaults);
  ~Repository() override { stop(); }

  // Loads the first models. Unless it polls, it throws the first error.
  void start(const std::stop_token& stop);

  [[nodiscard]] Lease find(const ModelName& model) const override;
  void use(const Wish& wish, OnEngine on_engine) override;
  [[nodiscard]] std::vector<Lease> engines() const override;
  [[nodiscard]] std::vector<Entry> index() const override;
  [[nodiscard]] std::optional<Error> why_not_ready() const override;
  [[nodiscard]] Pool& request_pool() const override {
    return *defaults_.pipeline.shared_request_pool;
  }
  [[nodiscard]] proto::Report report(const ModelName& model) const override;
  void load(const std::string& name, OnDone& on_done) override;
  void unload(const std::string& name, OnDone& on_done) override;
  void drain(const std::stop_token& give_up) override;
  void stop() override;
  void wait_for_calls() override;

 private:
  using Version = std::shared_ptr<LoadedVersion>;
  // What polling last saw of a model, and what it last tried.
  struct Sighting {
    std::optional<ModelSnapshot> seen;
    std::optional<ModelSnapshot> tried;
    int failures = 0;
    std::chrono::steady_clock::time_point retry = std::chrono::steady_clock::time_point::max();
  };
  // One load under way.
  struct Swap {
    std::string name;
    std::vector<Version> replaced;
    bool has_suspended = false;
  };

  [[nodiscard]] Error why_absent(const std::string& name) const;
  void order(OnDone& on_done, std::move_only_function<void(OnDone&)> work);
  void note(const std::string& name, std::optional<Entry> entry);

  // In swapping.cpp. All but the last are for `control_` alone.
  void bring_up_to_date(const std::string& name);
  void swap_in(const std::string& name, const ModelSnapshot& snapshot);
  void check_copies_have_ended(const Switchboard::Versions& served,
                               const std::map<std::uint64_t, EngineOptions>& fresh,
                               const ModelSnapshot& snapshot);
  [[nodiscard]] Version start_version(EngineOptions options, Swap& swap);
  void make_room(Swap& swap, bool of_replaced);
  void retire(const std::string& name, const std::vector<Version>& versions, OnDone on_done);
  void poll(bool is_first);
  void poll_model(const std::string& name, bool is_first);
  [[nodiscard]] bool wait_until_idle(const std::string& name, const LoadedVersion& version);

  RepositoryOptions options_;
  EngineOptions defaults_;
  std::unique_ptr<Ledger> ledger_;
  Switchboard switchboard_{defaults_.max_queued_requests};
  std::stop_source closing_;
  std::atomic<bool> has_started_ = false;
  std::atomic<std::size_t> order_count_ = 0;
  mutable std::mutex mutex_;            // For the next.
  std::map<std::string, Entry> notes_;  // Of loads that are under way or have failed, by name.
  std::map<std::string, Sighting> sightings_;
  std::list<std::future<void>> retirements_;
  TaskThread control_;
  std::jthread poller_;
};

}  // namespace stagepipe
