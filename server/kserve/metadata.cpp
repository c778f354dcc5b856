#include "server/kserve/metadata.h"

#include <boost/json/serialize.hpp>

#include "engine/catalog/version_options.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

using boost::json::array;
using boost::json::object;

// KServe cannot say that a rank is unknown; one open dimension comes closest.
array sizes_of(const ValueType& type, bool skips_batch) {
  array sizes;
  for (const Dimension& dimension : type.dimensions.value_or(std::vector<Dimension>(1)))
    sizes.push_back(dimension.size);
  if (skips_batch && type.dimensions && !sizes.empty()) sizes.erase(sizes.begin());
  return sizes;
}

array port_metadata(const std::vector<ValueInfo>& ports) {
  array all;
  for (const auto& [name, type] : ports) {
    all.push_back({{"name", as_utf8(name)},
                   {"datatype", datatype_of(type)},
                   {"shape", sizes_of(type, false)}});
  }
  return all;
}

array port_configs(const std::vector<ValueInfo>& ports, bool skips_batch,
                   const google::protobuf::RepeatedPtrField<proto::ModelConfig::Tensor>& declared) {
  using Tensor = proto::ModelConfig::Tensor;
  array all;
  for (const auto& [name, type] : ports) {
    object port{{"name", as_utf8(name)},
                {"data_type", config_type_of(type)},
                {"dims", sizes_of(type, skips_batch)}};
    if (const auto found = std::ranges::find(declared, name, &Tensor::name);
        found != declared.end()) {
      if (found->format() != Tensor::FORMAT_NONE)
        port["format"] = Tensor::Format_Name(found->format());
      if (!found->label_filename().empty())
        port["label_filename"] = as_utf8(found->label_filename());
    }
    all.push_back(std::move(port));
  }
  return all;
}

std::vector<ValueInfo> offered_outputs(const Engine& engine) {
  std::vector<ValueInfo> all = engine.output_info();
  std::erase_if(all, [&](const ValueInfo& port) { return !is_offered(engine, port.name); });
  return all;
}

object duration_json(const TimedCount& timed) {
  return {{"count", timed.count}, {"ns", timed.nanoseconds}};
}

object statistics_of(const Engine& engine) {
  const Statistics counts = engine.statistics();
  const Activity& activity = engine.parts().pipeline.activity();
  array batches;
  for (const auto& [rows, timed] : activity.executions_by_rows()) {
    batches.push_back({{"batch_size", rows},
                       {"compute_input", duration_json({timed.count, 0})},
                       {"compute_infer", duration_json(timed)},
                       {"compute_output", duration_json({timed.count, 0})}});
  }
  const object times{{"success", duration_json(counts.success.total)},
                     {"fail", duration_json(counts.fail)},
                     {"queue", duration_json(counts.queue.total)},
                     {"compute_input", duration_json(counts.input)},
                     {"compute_infer", duration_json(counts.compute)},
                     {"compute_output", duration_json(counts.output)},
                     {"cache_hit", duration_json({})},
                     {"cache_miss", duration_json({})}};
  return {{"name", engine.name()},
          {"version", engine.parts().options.version},
          {"last_inference", counts.last_inference_ms},
          {"inference_count", counts.rows},
          {"execution_count", activity.executions().count},
          {"inference_stats", times},
          {"batch_stats", batches}};
}

}  // namespace

std::string server_metadata() {
  return serialize(object{
      {"name", "stagepipe"},
      {"version", STAGEPIPE_VERSION},
      {"extensions",
       array{"binary_tensor_data", "classification", "model_configuration", "model_repository",
             "schedule_policy", "sequence", "sequence(string_id)", "statistics"}}});
}

std::string model_metadata(const Catalog& catalog, const ModelName& model) {
  const Catalog::Lease found = catalog.find(model);
  const Engine& engine = *found;
  array versions;
  for (const Catalog::Lease& each : catalog.engines()) {
    if (each->name() == engine.name() && (model.version.empty() || each == found))
      versions.emplace_back(each->parts().options.version);
  }
  return serialize(object{{"name", engine.name()},
                          {"versions", versions},
                          {"platform", "onnxruntime_onnx"},
                          {"inputs", port_metadata(engine.input_info())},
                          {"outputs", port_metadata(offered_outputs(engine))}});
}

bool is_offered(const Engine& engine, const std::string& output) {
  const auto& declared = engine.parts().options.declared.output();
  return declared.empty() || engine.parts().pipeline.workload().kind == ModelKind::decoder ||
         std::ranges::contains(declared, output, &proto::ModelConfig::Tensor::name);
}

std::uint32_t max_batch_size(const Engine& engine) {
  const Workload& workload = engine.parts().pipeline.workload();
  return workload.kind == ModelKind::decoder
             ? 0
             : std::max(workload.max_batch, engine.parts().options.declared.max_batch_size());
}

std::string model_config(const Engine& engine) {
  const std::uint32_t rows = max_batch_size(engine);
  const Workload& workload = engine.parts().pipeline.workload();
  const proto::ModelConfig& declared = engine.parts().options.declared;
  object config{{"name", engine.name()},
                {"platform", "onnxruntime_onnx"},
                {"backend", "stagepipe"},
                {"max_batch_size", rows},
                {"input", port_configs(engine.input_info(), rows > 0, declared.input())},
                {"output", port_configs(offered_outputs(engine), rows > 0, declared.output())}};
  if (workload.kind == ModelKind::stateful) {
    config["sequence_batching"].emplace_object()["max_sequence_idle_microseconds"] =
        std::llround(engine.parts().options.pipeline.sequence_timeout_seconds * 1e6);
  } else if (workload.max_batch > 0) {
    config["dynamic_batching"].emplace_object();
  }
  return serialize(config);
}

std::string readiness(const std::optional<std::string>& name, const std::optional<Error>& why_not) {
  object answer;
  if (name) answer["name"] = *name;
  answer["ready"] = !why_not;
  if (why_not) answer["error"] = as_utf8(why_not->what());
  return serialize(answer);
}

std::string repository_index(const Catalog& catalog, bool only_ready) {
  array models;
  for (const auto& [name, version, state, reason] : catalog.index()) {
    if (only_ready && state != "READY") continue;
    object model{{"name", name}, {"version", version}, {"state", state}, {"reason", reason}};
    for (const char* key : {"version", "state", "reason"}) {
      if (model.at(key).get_string().empty()) model.stable_erase(key);
    }
    models.push_back(std::move(model));
  }
  return serialize(models);
}

std::string model_statistics(const Catalog& catalog, const ModelName& model) {
  if (!model.name.empty()) std::ignore = catalog.find(model);
  array all;
  for (const Catalog::Lease& engine : catalog.engines()) {
    if ((model.name.empty() || model.name == engine->name()) &&
        (model.version.empty() || model.version == engine->parts().options.version))
      all.push_back(statistics_of(*engine));
  }
  return serialize(object{{"model_stats", all}});
}

void check_load_parameter(std::string_view name) {
  if (name != "config" && !name.starts_with("file:")) return;
  fail(ErrorKind::unsupported, "a model is loaded only from the repository; put {} there",
       quote(name));
}

}  // namespace stagepipe
