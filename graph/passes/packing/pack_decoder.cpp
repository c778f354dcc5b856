#include "graph/passes/packing/pack_decoder.h"

#include <algorithm>
#include <ranges>

#include "backend/kernel_nodes.h"
#include "base/printable.h"
#include "graph/passes/last_logits.h"
#include "graph/passes/packing/masks.h"
#include "graph/passes/packing/own_experts.h"
#include "graph/passes/packing/own_products.h"
#include "graph/passes/packing/packed_writer.h"
#include "graph/passes/packing/rotary_switch.h"
#include "graph/passes/packing/text_positions.h"
#include "model/sort.h"

namespace stagepipe {
namespace {

// The nodes by token that the logits need, once attentions are whole; and the other values that
// those read.
struct Needs {
  std::set<const onnx::NodeProto*> nodes;
  std::set<std::string> settings;
};

// Of an attention or a recurrent layer, other nodes may read only the result.
void check_is_result(const onnx::NodeProto& node, const std::vector<AttentionSite>& sites,
                     const std::string& name) {
  const auto site = std::ranges::find(sites, &node, &AttentionSite::last);
  if (site != sites.end() && name != site->result.name)
    decline("{} gives more than its result to other nodes", describe_node(node));
  if (state_input(node) && name != node.output(0))
    decline("{} gives its state to other nodes", describe_node(node));
}

Needs find_needs(const Trials& trials, const std::vector<AttentionSite>& sites) {
  Needs needs;
  std::vector<std::string> pending{trials.decoder().config.logits};
  const auto read_table = [&](const std::string& name) {
    if (const std::optional<RotarySwitch> choice = find_rotary_switch(trials, name))
      needs.settings.insert({choice->length, choice->limit});
    else
      pending.push_back(name);
  };
  while (!pending.empty()) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (trials.is_fixed(name) || trials.counts_positions(name)) continue;
    if (!trials.is_by_token(name)) needs.settings.insert(name);
    const onnx::NodeProto* node = trials.producer(name);
    if (node == nullptr || !trials.is_by_token(name)) continue;
    check_is_result(*node, sites, name);
    if (!needs.nodes.insert(node).second) continue;

    const auto site = std::ranges::find(sites, node, &AttentionSite::last);
    if (site != sites.end()) {
      needs.settings.merge(site->settings());
      pending.insert(pending.end(), {site->queries.name, site->keys.name, site->values.name});
      std::ranges::for_each(std::array{site->cosines, site->sines}, read_table);
      continue;
    }
    if (!subgraphs(*node).empty()) decline("{} has a subgraph", describe_node(*node));
    const auto is_no_state = [&](int index) { return index != state_input(*node); };
    for (const int index :
         std::views::iota(0, node->input_size()) | std::views::filter(is_no_state)) {
      const std::string& input = node->input(index);
      if (index >= first_rotary_table(*node).value_or(node->input_size()))
        read_table(input);
      else if (is_standard(*node, "Slice") && index > 0 && !input.empty())
        needs.settings.insert(input);
      else if (!takes_a_shape(*node) || index == 0)
        pending.push_back(input);
      else if (trials.is_by_token(input))
        decline("{} takes its shape from the tokens themselves", describe_node(*node));
    }
  }
  return needs;
}

bool has_narrow_weights(const Graph& graph, const Decoder& decoder) {
  return decoder.caches.front().type != DataType::fp32 ||
         std::ranges::any_of(graph.nodes(), [](const Graph::Node& node) {
           return is_contrib(*node.proto, "MatMulNBits") || is_contrib(*node.proto, "MatMulBnb4");
         });
}

PackedDecoder pack(const Graph& graph, const Decoder& decoder, std::int64_t context,
                   bool cache_is_fp16) {
  if (standard_opset(graph.model().proto) < 11) decline("its opset is older than 11");
  Trials trials(graph, decoder, context);
  std::vector<AttentionSite> sites = find_attention_sites(trials);
  const Needs needs = find_needs(trials, sites);
  std::erase_if(sites, [&](const AttentionSite& site) { return !needs.nodes.contains(site.last); });
  trials.evaluate(needs.settings);
  // Such a model's own loop never reads a long prompt, whose biases no trial would show.
  const Bias bias = decoder.source_caches.empty() ? Bias::declined : Bias::by_distance;
  for (AttentionSite& site : sites) settle(trials, site, bias);
  const auto last_to_mix = std::ranges::find_last_if(graph.nodes(), [&](const Graph::Node& node) {
    return needs.nodes.contains(node.proto) &&
           (state_input(*node.proto) ||
            std::ranges::contains(sites, node.proto, &AttentionSite::last));
  });

  PackedDecoder packed{graph.model(), Signature::of(graph, trials.steps().front().sizes)};
  onnx::GraphProto& result = *packed.model.proto.mutable_graph();
  PackedWriter writer(trials, result, cache_is_fp16);
  auto site = sites.begin();
  for (const Graph::Node& node : graph.nodes()) {
    const bool is_last = !last_to_mix.empty() && &node == &last_to_mix.front();
    if (site != sites.end() && site->last == node.proto) {
      writer.add_attention(*site++, is_last);
    } else if (needs.nodes.contains(node.proto)) {
      state_input(*node.proto) ? writer.add_recurrence(*node.proto, is_last)
                               : writer.add_node(*node.proto);
    }
  }
  writer.finish();
  packed.rotary_switch = writer.rotary_switch();

  import_domain(packed.model.proto, kernel_domain);
  packed.model.overridable.clear();
  use_own_experts(result);
  use_own_products(result);
  sort_nodes(result);
  drop_unread_weights(result);
  return packed;
}

}  // namespace

std::expected<PackedDecoder, std::string> pack_decoder(const Graph& graph, const Decoder& decoder,
                                                       std::int64_t context,
                                                       std::optional<bool> cache_is_fp16) {
  for (const auto simplified : {with_all_logits, with_text_positions}) {
    if (std::optional<Model> model = simplified(graph, decoder))
      return pack_decoder(Graph(*std::move(model)), decoder, context, cache_is_fp16);
  }
  try {
    return pack(graph, decoder, context,
                cache_is_fp16.value_or(has_narrow_weights(graph, decoder)));
  } catch (const Declined& declined) {
    return std::unexpected(declined.what());
  }
}

bool masks_prompts(const Graph& graph, const Decoder& decoder, std::int64_t context) {
  try {
    Trials trials(graph, decoder, context);
    std::vector<AttentionSite> sites = find_attention_sites(trials);
    std::set<std::string> settings;
    for (const AttentionSite& site : sites) settings.merge(site.settings());
    trials.evaluate(settings);
    for (AttentionSite& site : sites) settle(trials, site, Bias::allowed);
    return 2 * sites.size() >= decoder.caches.size();
  } catch (const Declined&) {
    return false;
  }
}

}  // namespace stagepipe
