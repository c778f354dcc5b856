#include "store/model_source.h"

#include "base/json.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"
#include "model/bundle.h"
#include "model/external_data.h"
#include "model/model.h"
#include "store/cluster_file.h"
#include "store/folder/model_folder.h"
#include "store/hub/hub.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

proto::Plan read_plan(const fs::path& path) {
  const std::string text = read_text_file(path);
  proto::Plan plan;
  try {
    from_json(text, plan);
  } catch (const Error& error) {
    throw error.at(quote(path.string()) + " is not a plan");
  }
  if (plan.format_version() > plan_format_version) {
    fail(ErrorKind::invalid,
         "{} has format_version {}, and this stagepipe reads up to {}; upgrade it, or plan again",
         quote(path.string()), plan.format_version(), plan_format_version);
  }
  if (plan.format_version() == 0 || plan.stages().empty() ||
      std::cmp_greater(plan.stages_size(), max_ranks)) {
    fail(ErrorKind::invalid, "{} is not a plan; make one with `stagepipe plan -o`",
         quote(path.string()));
  }
  return plan;
}

void follow_state(const proto::Plan& plan, StateChoices& state) {
  if (!state.pairs.empty() && plan.state().empty()) return;
  if (state.pairs.empty()) {
    for (const auto& [input, output] : plan.state()) state.pairs.push_back({input, output});
  }
  if (!state.max_sequences && !state.max_context && !state.cache_tokens && plan.cache_tokens() > 0)
    state.cache_tokens = plan.cache_tokens();
  if (!state.cache_is_fp16 && plan.decoding() == "packed")
    state.cache_is_fp16 = plan.cache_type() == "fp16";
  if (!state.max_sequences && plan.has_max_sequences()) state.max_sequences = plan.max_sequences();
  if (!state.max_context && plan.max_context() > 0) state.max_context = plan.max_context();
}

void follow(const proto::Plan& plan, PlanChoices& choices) {
  if (!choices.cuts.cut_after.empty() || !choices.fixed_inputs.empty()) {
    fail(ErrorKind::invalid,
         "a saved plan or a bundle has settled the cuts; leave out --cut-after and --fix-input");
  }
  const std::uint32_t members = std::max(plan.tensor_parallel(), 1U);
  if (std::exchange(choices.tensor_parallel, members).value_or(members) != members)
    fail(ErrorKind::invalid, "a saved plan or a bundle has settled --tensor-parallel; plan again");
  choices.cuts.saved = plan;
  choices.cuts.balance = plan.balance() == "memory" ? Balance::memory : Balance::time;
  for (const auto& [name, number] : plan.fixed_inputs()) choices.fixed_inputs[name] = number;
  follow_state(plan, choices.state);
  const bool is_decoder = plan.max_context() > 0 && plan.state().empty();
  const bool generates = choices.state.may_generate && choices.state.max_sequences != 0U;
  if (choices.max_batch == 0 && (!is_decoder || generates)) choices.max_batch = plan.max_batch();
  if (choices.sizes.dimensions.empty() && choices.sizes.shapes.empty()) {
    for (const proto::Plan::Input& input : plan.inputs()) {
      if (plan.state().contains(input.name())) continue;
      Shape& shape =
          choices.sizes.shapes[input.name()] = {input.shape().begin(), input.shape().end()};
      if (plan.max_batch() > 0 && !shape.empty())
        shape.front() = 1;  // It was a whole microbatch's.
    }
  }
  for (const proto::Plan::Stage& stage : plan.stages()) {
    RankChoices& rank = choices.resources.saved.emplace_back(stage.budget_bytes());
    if (stage.device_budget_bytes() == 0) continue;
    rank.device = DeviceChoice::parse(stage.device());
    rank.device_budget_bytes = stage.device_budget_bytes();
  }
}

void locate(const ModelSource& source, PlanChoices& choices, const std::stop_token& stop) {
  std::error_code missing;
  bool lacks_text = false;
  choices.model = source.model;
  // A model's own folder may hold a saved plan too.
  if (fs::exists(choices.model / bundle_plan_name, missing) &&
      (fs::exists(choices.model / bundle_stage_name(0), missing) ||
       usual_graphs(onnx_files_in(choices.model)).empty())) {
    if (!source.plan.empty())
      fail(ErrorKind::invalid, "a bundle has its own plan; leave out --plan");
    const proto::Plan plan = read_plan(choices.model / bundle_plan_name);
    follow(plan, choices);
    choices.bundle_stage_count = plan.stages_size();
    choices.name = plan.name().empty() ? fs::path(plan.model()).stem().string() : plan.name();
    choices.config = read_decoder_config({choices.model});
    choices.text_files = find_text_files({choices.model});
    return;
  }
  std::vector<fs::path> graphs{choices.model};
  if (lowercase(source.model).starts_with(hub_scheme)) {
    const FetchedModel fetched = fetch_from_hub(source.model, source.wants_text, stop);
    graphs = fetched.graphs;
    choices.name = fetched.folder_name;
    lacks_text = fetched.lacks_text;
  } else if (fs::is_directory(choices.model, missing)) {
    choices.name =
        (fs::absolute(choices.model).lexically_normal() / "").parent_path().filename().string();
    graphs = find_graphs_in(choices.model);
  }
  choices.model = graphs.front();
  choices.other_graphs.assign(graphs.begin() + 1, graphs.end());
  if (choices.name.empty()) choices.name = choices.model.stem().string();
  const fs::path folder = fs::absolute(choices.model).lexically_normal().parent_path();
  const std::vector<fs::path> folders = lowercase(source.model).starts_with(hub_scheme)
                                            ? std::vector{folder, folder.parent_path()}
                                            : folders_of_model(folder);
  choices.config = read_decoder_config(folders);
  if (!lacks_text) choices.text_files = find_text_files(folders);
}

std::shared_ptr<PlanChoices> locate_draft(const ModelSource& source,
                                          const std::stop_token& stop) try {
  auto draft = std::make_shared<PlanChoices>();
  locate({.model = source.draft, .wants_text = source.wants_text}, *draft, stop);
  return draft;
} catch (const Error& error) {
  throw error.at("--draft");
}

}  // namespace

std::optional<std::uint32_t> resolve(const ModelSource& source, PlanChoices& choices,
                                     const std::stop_token& stop) {
  choices.operators = load_operators(source.op_libraries);
  if (!source.cluster.empty()) choices.resources.cluster = read_cluster_file(source.cluster);
  if (!source.plan.empty()) follow(read_plan(source.plan), choices);
  if (std::error_code missing; !fs::exists(source.model, missing) && source.model.contains(":/") &&
                               !lowercase(source.model).starts_with(hub_scheme)) {
    fail(ErrorKind::invalid,
         "{} is not a file; a model on the Hugging Face Hub is hf://OWNER/REPO[/FILE]",
         quote(source.model));
  }
  locate(source, choices, stop);
  if (!source.draft.empty()) choices.draft = locate_draft(source, stop);
  if (!source.chat_template.empty())
    choices.text_files["chat_template.jinja"] = source.chat_template;
  if (!source.cluster.empty()) return static_cast<std::uint32_t>(choices.resources.cluster.size());
  return choices.cuts.saved.transform([&](const proto::Plan& plan) -> std::uint32_t {
    return plan.stages_size() * (has_replicas(plan) ? 1 : std::max(choices.cuts.replicas, 1U));
  });
}

std::vector<fs::path> files_of_model(const PlanChoices& choices) {
  std::vector<fs::path> files{choices.bundle_stage_count > 0 ? choices.model / bundle_plan_name
                                                             : choices.model};
  for (std::size_t rank = 0; rank < std::max<std::size_t>(choices.bundle_stage_count, 1); ++rank) {
    if (choices.bundle_stage_count > 0) files.push_back(choices.model / bundle_stage_name(rank));
    const fs::path graph = files.back();
    for (const std::string& location : data_locations(graph))
      blaming(graph, [&] { files.push_back(find_data_file(graph, location)); });
  }
  for (const fs::path& graph : choices.other_graphs)
    files.append_range(files_of_model({.model = graph}));
  if (choices.draft) files.append_range(files_of_model(*choices.draft));
  return files;
}

}  // namespace stagepipe
