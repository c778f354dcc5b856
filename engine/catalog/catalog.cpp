#include "engine/catalog/catalog.h"

#include "engine/parts.h"

namespace stagepipe {

Catalog::Lease Catalog::find_if_served(const ModelName& model) const try {
  return find(model);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::not_found) throw;
  return nullptr;
}

void Catalog::count_failure(const ModelName& model, const Call& call, const Error& error) const {
  try {
    find(model)->parts().admission.count_failure(call, error);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there is no such model.
  }
}

Catalog::Entry entry_of(const Engine& engine) {
  Catalog::Entry entry{engine.name(), engine.parts().options.version, "READY"};
  if (const std::optional<Error> why_not = engine.parts().pipeline.why_not_ready()) {
    entry.state = engine.status().state == EngineState::loading ? "LOADING" : "UNAVAILABLE";
    entry.reason = as_utf8(why_not->what());
  }
  return entry;
}

void add_report(const Engine& engine, proto::Report& report) {
  proto::Report own = engine.parts().pipeline.ranks()->report();
  for (proto::RankReport& rank : *own.mutable_ranks()) {
    rank.set_model(engine.name());
    rank.set_version(engine.parts().options.version);
  }
  report.MergeFrom(own);
}

void check_model_name(const std::string& name, std::string_view advice) {
  if (name == printable(name) && !name.contains('/') && name != "stats") return;
  fail(ErrorKind::invalid,
       "{} cannot name a model in a URL; {}, without slashes or control characters", quote(name),
       advice);
}

}  // namespace stagepipe
