#include "partitioner/planning/prepared_model.h"

#include <algorithm>
#include <cstring>

#include "backend/kernel_nodes.h"
#include "base/error.h"
#include "base/printable.h"
#include "graph/passes/last_logits.h"
#include "graph/passes/packing/pack_decoder.h"
#include "graph/passes/packing/source_stores.h"
#include "graph/passes/phases/interleaving.h"
#include "graph/passes/phases/joining.h"
#include "graph/passes/prepare.h"
#include "graph/passes/split_weights.h"
#include "model/bundle.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

bool has_flag(const Model& model) {
  return std::ranges::contains(model.proto.graph().input(), decoder_flag,
                               &onnx::ValueInfoProto::name);
}

// A bundle's stages have been prepared already.
Model prepared(const Model& stored, const PlanChoices& choices, std::optional<bool> flag = {}) {
  if (choices.bundle_stage_count > 0 && !(flag && has_flag(stored))) return stored;
  FixedInputs fixed = choices.bundle_stage_count > 0 ? FixedInputs() : choices.fixed_inputs;
  if (flag && has_flag(stored)) fixed[decoder_flag] = *flag ? 1 : 0;
  return prepare_model(stored, fixed);
}

bool is_saved_pass(const PlanChoices& choices, const char* pass) {
  return choices.cuts.saved && std::ranges::contains(choices.cuts.saved->passes(), pass);
}

// A merged export's branch with a past can be cut, which its If cannot. But it may take a prompt
// only if it masks one rightly. Optimum also saves that branch as a file of its own.
void choose_branch(const Model& stored, const Graph& with_past, const PlanChoices& choices,
                   PreparedModel& result) {
  Decoding& decoding = result.decoding;
  const bool is_fixed = choices.fixed_inputs.contains(decoder_flag) ||
                        stored.path.filename().string().starts_with("decoder_with_past");
  const bool was_kept = choices.cuts.saved && !is_fixed;
  if ((!is_fixed && !has_flag(stored)) ||
      (!was_kept &&
       masks_prompts(with_past, decoding.decoder, wanted_context(decoding.decoder, choices.state))))
    return;
  decoding.takes_one_token = is_fixed;
  if (is_fixed) return;
  result.model = prepared(stored, choices);
  result.source = std::make_shared<Model>(prepared(stored, choices, false));
}

CacheNeeds find_cache_needs(const Model& packed, const PlanChoices& choices) {
  CacheNeeds needs;
  for (const onnx::NodeProto& node : packed.proto.graph().node()) {
    if (is_recurrence(node)) needs.has_state = true;
    // A device's caches, and a draft's, all have the same blocks.
    if (is_paged_attention(node) && !choices.resources.has_devices() && !choices.is_draft)
      needs.window = std::max<std::size_t>(needs.window, integer_attribute(node, "window"));
  }
  return needs;
}

PreparedModel prepare_decoder(const Model& stored, Decoder decoder, const PlanChoices& choices) {
  if (!decoder.config.fault.empty()) throw Error(ErrorKind::invalid, decoder.config.fault);
  const Graph graph(decoder.encoder ? stored : prepared(stored, choices, true));
  measure_decoder(graph, decoder);
  PreparedModel result{graph.model(), ModelKind::decoder, {decoder}};
  Decoding& decoding = result.decoding;
  const std::optional<proto::Plan>& saved = choices.cuts.saved;
  const std::optional<bool> wanted =
      saved ? is_saved_pass(choices, Pass::pack) : choices.state.is_packed;
  if (choices.state.is_packed && choices.state.is_packed != wanted)
    fail(ErrorKind::invalid, "a saved plan or a bundle has settled --decoding; plan again");
  const std::uint32_t context = wanted_context(decoder, choices.state);

  decoding.why_plain = saved ? saved->decoding_reason() : "--decoding plain asks for it";
  if (wanted.value_or(true)) {
    std::optional<bool> is_fp16 = choices.state.cache_is_fp16;
    if (!is_fp16 && choices.resources.has_devices()) is_fp16 = true;  // They have no other.
    auto packed = pack_decoder(graph, decoder, context, is_fp16);
    if (packed) {
      decoding = {.decoder = decoder,
                  .is_packed = true,
                  .exported = std::move(packed->signature),
                  .rotary_switch = packed->rotary_switch,
                  .needs = find_cache_needs(packed->model, choices)};
      result.source =
          std::make_shared<Model>(std::exchange(result.model, std::move(packed->model)));
      result.passes = {Pass::pack};
      return result;
    }
    if (wanted) {
      fail(ErrorKind::invalid, "{} cannot be decoded packed: {}; use --decoding plain",
           quote(choices.model.string()), packed.error());
    }
    decoding.why_plain = packed.error();
  }
  decoding.takes_one_token =
      decoder.encoder ||
      declared_dimensions(graph, graph.id_of(decoder.config.tokens)).back().size == 1;
  if (!decoding.takes_one_token) choose_branch(stored, graph, choices, result);
  keep_whole_caches(result.model);
  return result;
}

// Its decoder is prepared as any other, and then joins the two other phases again.
PreparedModel prepare_encoder_decoder(const Model& joined, const PlanChoices& choices) {
  if (!choices.state.may_generate || !choices.state.pairs.empty() ||
      choices.state.max_sequences == 0U || !choices.fixed_inputs.empty()) {
    fail(ErrorKind::invalid,
         "an encoder-decoder only generates, from text, audio or --random; for tensors, --state, "
         "--fix-input or --max-sequences 0, name one of its .onnx files");
  }
  std::optional<Decoder> decoder = find_decoder(joined.proto.graph(), choices.config);
  if (!decoder || decoder->source_caches.empty()) {
    fail(ErrorKind::invalid,
         "the decoder in {} must take just input_ids, past_key_values.N.decoder.* and "
         "past_key_values.N.encoder.*, and perhaps encoder_attention_mask and cache_position; "
         "export it again with `optimum-cli export onnx`",
         quote(choices.model.string()));
  }
  if (choices.config.fault.empty() && !choices.config.start_token) {
    fail(ErrorKind::invalid,
         "an encoder-decoder needs decoder_start_token_id; put the model's config.json beside {}",
         quote(choices.model.string()));
  }
  Model encoder = only_phase(joined, Phase::encoder);
  decoder->encoder = measure_encoder(Graph(encoder), choices.config);
  PreparedModel result = prepare_decoder(only_phase(joined, Phase::decoder), *decoder, choices);
  Decoding& decoding = result.decoding;
  decoding.needs.encoder = decoder->encoder;
  decoding.exported.inputs.clear();
  for (const auto& [name, type] : decoder->encoder->declared)
    decoding.exported.inputs.push_back({name.substr(std::strlen(encoder_prefix)), {}, type});
  decoding.exported.outputs.clear();
  if (!decoding.is_packed) {
    result.model = interleave_phases(joined, *decoder);
    return result;
  }
  add_phase(result.model,
            with_source_stores(only_phase(joined, Phase::cross), result.model, *decoder));
  add_phase(result.model, std::move(encoder));
  result.model = interleave_phases(result.model, *decoder);
  result.source = std::make_shared<Model>(interleave_phases(joined, *decoder));
  return result;
}

void refuse_decoder_options(const PlanChoices& choices) {
  const StateChoices& state = choices.state;
  if (is_saved_pass(choices, Pass::pack)) {
    fail(ErrorKind::invalid,
         "the plan is for packed decoding, which only generates; for requests with whole caches, "
         "plan again with --decoding plain");
  }
  const bool has_lengths = state.pairs.empty() && (state.max_sequences || state.max_context);
  if (!state.may_generate || state.max_sequences == 0U ||
      (!has_lengths && !state.cache_tokens && !state.cache_is_fp16 && !state.is_packed))
    return;
  fail(ErrorKind::invalid,
       "{} is not taken for a decoder, so leave out {}; a decoder takes just input_ids, "
       "past_key_values.* and perhaps attention_mask and position_ids, and gives logits and "
       "present.*",
       quote(choices.model.string()),
       has_lengths ? "--max-sequences and --max-context, or give --state"
                   : "--cache-tokens, --cache-type and --decoding");
}

// Version 1 recorded no passes. Its decoders run plain, and the stage that holds the new Slice gets
// one node more.
void migrate(proto::Plan& plan, const Model& model, const std::optional<std::string>& slice) {
  plan.set_format_version(plan_format_version);
  if (!slice) return;
  plan.add_passes(Pass::last_logits);
  const Graph graph(model);
  const auto position = static_cast<std::uint64_t>(
      std::ranges::find(graph.nodes(), *slice,
                        [](const Graph::Node& node) { return node.proto->name(); }) -
      graph.nodes().begin());
  std::map<int, std::uint64_t> ends;  // By replica.
  for (proto::Plan::Stage& stage : *plan.mutable_stages()) {
    const std::uint64_t begin =
        std::exchange(ends[stage.replica()], ends[stage.replica()] + stage.node_count());
    if (begin <= position && position < ends[stage.replica()])
      stage.set_node_count(stage.node_count() + 1);
  }
}

void size_for_texts(const onnx::GraphProto& graph, PlanChoices& choices) {
  InputSizes& sizes = choices.sizes;
  if (choices.text_shape.empty() || choices.max_batch > 0 || !sizes.dimensions.empty() ||
      !sizes.shapes.empty())
    return;
  for (const auto& [name, type] : declared_inputs(graph)) {
    const std::vector<Dimension> axes = type.dimensions.value_or(std::vector<Dimension>());
    if (name == "input_ids" && axes.size() == 2 && !axes[0].name.empty() && !axes[1].name.empty())
      sizes.dimensions = {{axes[0].name, choices.text_shape[0]},
                          {axes[1].name, choices.text_shape[1]}};
  }
}

}  // namespace

std::uint32_t wanted_context(const Decoder& decoder, const StateChoices& choices) {
  // An encoder reads its whole source at once, with memory that grows by the square.
  const std::int64_t usual = decoder.encoder ? 1024 : 8192;
  const std::optional<std::int64_t> positions = decoder.config.position_count;
  if (positions && choices.max_context > positions) {
    fail(ErrorKind::invalid, "--max-context is {}, but the model has only {} positions",
         choices.max_context.value_or(0), *positions);
  }
  return choices.max_context.value_or(
      std::clamp<std::int64_t>(positions.value_or(usual), 2, usual));
}

Model read_whole_model(const PlanChoices& choices) {
  if (choices.bundle_stage_count > 0)
    return read_bundle(choices.model, choices.bundle_stage_count, choices.operators);
  const auto read = [&](const std::filesystem::path& file) {
    Model stored = read_stored_model(file);
    stored.operators = choices.operators;
    return stored;
  };
  Model stored = read(choices.model);
  const std::vector<std::filesystem::path>& others = choices.other_graphs;
  if (others.empty()) return stored;
  const auto branch = [&](const Model& model, std::int64_t flag) {
    return prepare_model(model,
                         has_flag(model) ? FixedInputs{{decoder_flag, flag}} : FixedInputs());
  };
  return join_encoder_decoder(prepare_model(read(others.front()), {}),
                              branch(others.size() > 1 ? read(others.back()) : stored, 0),
                              branch(stored, 1));
}

PreparedModel prepare_for(PlanChoices& choices) {
  std::optional<proto::Plan>& saved = choices.cuts.saved;
  const bool is_bundle = choices.bundle_stage_count > 0;
  const bool is_old = saved && saved->format_version() < plan_format_version;
  Model stored = read_whole_model(choices);
  if (!is_bundle && saved && saved->model_fingerprint() != format_fingerprint(stored.fingerprint)) {
    fail(ErrorKind::invalid, "the plan was made for another model ({}), not for {}; plan again",
         quote(saved->model()), quote(choices.model.string()));
  }
  if (is_old) saved->set_decoding_reason("the plan is of format version 1; plan again to pack it");

  const bool has_encoder = std::ranges::contains(
      stored.proto.graph().output(), SourceEncoder::result, &onnx::ValueInfoProto::name);
  const std::optional<Decoder> decoder =
      has_encoder ? std::nullopt : find_decoder(stored.proto.graph(), choices.config);
  const auto flag = choices.fixed_inputs.find(decoder_flag);
  PreparedModel result;
  if (has_encoder) {
    result = prepare_encoder_decoder(stored, choices);
  } else if (decoder && choices.state.may_generate && choices.state.pairs.empty() &&
             choices.state.max_sequences != 0U &&
             (flag == choices.fixed_inputs.end() || flag->second != 0)) {
    result = prepare_decoder(stored, *decoder, choices);
  } else {
    refuse_decoder_options(choices);
    size_for_texts(stored.proto.graph(), choices);
    result.kind = choices.state.pairs.empty() ? ModelKind::stateless : ModelKind::stateful;
    result.model =
        is_bundle ? std::move(stored) : prepare_model(std::move(stored), choices.fixed_inputs);
    if (decoder && is_saved_pass(choices, Pass::last_logits))
      measure_decoder(Graph(result.model), result.decoding.decoder = *decoder);
  }

  const bool is_plain = result.kind == ModelKind::decoder && !result.decoding.is_packed;
  std::optional<std::string> slice;
  if (decoder && (saved && !is_old ? is_saved_pass(choices, Pass::last_logits) : is_plain))
    slice = allow_last_logits(result.model, result.decoding.decoder);
  if (result.model.overridable.contains(first_logit_row))
    result.passes.emplace_back(Pass::last_logits);

  result.split_weight_bytes = saved ? saved->split_weight_bytes() : 0;
  const bool splits_quantised = is_saved_pass(choices, Pass::split_quantised);
  if (splits_quantised) result.passes.emplace_back(Pass::split_quantised);
  if (result.split_weight_bytes > 0 && (!is_bundle || result.decoding.is_packed))
    split_weights(result.model, result.split_weight_bytes, splits_quantised);
  if (is_old) migrate(*saved, result.model, slice);
  return result;
}

}  // namespace stagepipe
