#pragma once

#include "engine/catalog/catalog.h"

namespace stagepipe {

// One engine, which must outlive this, and may still be starting.
class OneModel final : public Catalog {
 public:
  // Throws `invalid` if its name is unfit.
  explicit OneModel(Engine& engine);

  [[nodiscard]] Lease find(const ModelName& model) const override;
  void use(const Wish& wish, OnEngine on_engine) override;
  [[nodiscard]] std::vector<Lease> engines() const override { return {engine_}; }
  [[nodiscard]] std::vector<Entry> index() const override { return {entry_of(*engine_)}; }
  [[nodiscard]] std::optional<Error> why_not_ready() const override;
  [[nodiscard]] Pool& request_pool() const override;
  [[nodiscard]] proto::Report report(const ModelName& model) const override;
  void load(const std::string& name, OnDone& on_done) override;
  void unload(const std::string& name, OnDone& on_done) override { load(name, on_done); }
  void drain(const std::stop_token& give_up) override { engine_->drain(give_up); }
  void stop() override { engine_->stop(); }
  void wait_for_calls() override;

 private:
  Lease engine_;  // It owns nothing.
};

}  // namespace stagepipe
