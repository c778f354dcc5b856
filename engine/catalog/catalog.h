#pragma once

#include "proto/report.pb.h"
#include "stagepipe/engine.h"
#include "tensor/pool.h"

namespace stagepipe {

struct ModelName {
  std::string name;     // Empty: the only model.
  std::string version;  // Empty: the highest.
};

// The models behind a server's fronts: one, or a repository of them. Thread-safe.
class Catalog {
 public:
  // Its engine takes calls for as long as one is held. Drop it once the call is in.
  using Lease = std::shared_ptr<Engine>;

  // As in Triton's index. A model that is not loaded has only a name.
  struct Entry {
    std::string name;
    std::string version;
    std::string state;
    std::string reason;
  };

  // What decides a call's engine, and how long it may wait for one.
  struct Wish {
    ModelName model;
    std::function<Call()> call;  // Asked only during a swap, and before `use` returns.
  };
  using OnEngine = std::move_only_function<void(std::expected<Lease, Error>)>;
  using OnDone = std::move_only_function<void(std::optional<Error>)>;

  Catalog() = default;
  virtual ~Catalog() = default;
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  // To read from. Throws `not_found`, or `unavailable` for a model that is still to come.
  [[nodiscard]] virtual Lease find(const ModelName& model) const = 0;
  // Null where that throws `not_found`: a sequence may still end on a model that is unloaded.
  [[nodiscard]] Lease find_if_served(const ModelName& model) const;
  // To call. `on_engine` runs at once, unless two versions are changing places.
  virtual void use(const Wish& wish, OnEngine on_engine) = 0;

  // For a call that has ended before an engine had it, if there is one that it was for.
  void count_failure(const ModelName& model, const Call& call, const Error& error) const;

  // By name and version.
  [[nodiscard]] virtual std::vector<Lease> engines() const = 0;
  [[nodiscard]] virtual std::vector<Entry> index() const = 0;
  [[nodiscard]] virtual std::optional<Error> why_not_ready() const = 0;
  [[nodiscard]] virtual Pool& request_pool() const = 0;
  // Of every model's ranks, or of one's. It asks them, and so blocks.
  [[nodiscard]] virtual proto::Report report(const ModelName& model) const = 0;

  // Each either throws, or moves `on_done` on, which then runs on any thread.
  virtual void load(const std::string& name, OnDone& on_done) = 0;
  virtual void unload(const std::string& name, OnDone& on_done) = 0;

  // As an Engine's. After `stop`, calls are only refused, and `wait_for_calls` waits for that.
  virtual void drain(const std::stop_token& give_up) = 0;
  virtual void stop() = 0;
  virtual void wait_for_calls() = 0;
};

[[nodiscard]] Catalog::Entry entry_of(const Engine& engine);
// Throws `unavailable` while it has no ranks.
void add_report(const Engine& engine, proto::Report& report);
// Throws `invalid` unless it can name a model in a URL.
void check_model_name(const std::string& name, std::string_view advice);

}  // namespace stagepipe
