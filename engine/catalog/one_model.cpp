#include "engine/catalog/one_model.h"

#include "engine/parts.h"

namespace stagepipe {

OneModel::OneModel(Engine& engine) : engine_(Lease(), &engine) {
  check_model_name(engine.name(), "give another --name");
}

Catalog::Lease OneModel::find(const ModelName& model) const {
  if (!model.name.empty() && model.name != engine_->name()) {
    fail(ErrorKind::not_found, "there is no model {}; the one here is {}", quote(model.name),
         quote(engine_->name()));
  }
  if (!model.version.empty() && model.version != "1")
    fail(ErrorKind::not_found, "there is no version {}; the only one is 1", quote(model.version));
  return engine_;
}

void OneModel::use(const Wish& wish, OnEngine on_engine) {
  try {
    std::ignore = find(wish.model);
  } catch (const Error& error) {
    return on_engine(std::unexpected(error));
  }
  on_engine(engine_);
}

std::optional<Error> OneModel::why_not_ready() const {
  return engine_->parts().pipeline.why_not_ready();
}

Pool& OneModel::request_pool() const { return engine_->parts().pipeline.request_pool(); }

proto::Report OneModel::report(const ModelName& model) const {
  proto::Report report;
  add_report(*find(model), report);
  return report;
}

void OneModel::load(const std::string& /*name*/, OnDone& /*on_done*/) {
  fail(ErrorKind::unsupported,
       "this server has one model for as long as it runs; to load and unload, start it with "
       "--model-repository and --model-control-mode explicit");
}

void OneModel::wait_for_calls() { engine_->parts().admission.wait_until_none_is_open(); }

}  // namespace stagepipe
