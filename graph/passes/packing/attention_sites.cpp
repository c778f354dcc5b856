#include "graph/passes/packing/attention_sites.h"

#include <algorithm>
#include <cmath>

#include "base/printable.h"
#include "kernels/attention.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

using Site = AttentionSite;

void allow_only(const onnx::NodeProto& node, std::initializer_list<std::string_view> attributes,
                std::initializer_list<int> inputs) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const std::string& name = attribute.name();
    const bool is_usual = (name.ends_with("_quant_type") && attribute.s() == "NONE") ||
                          (name == "causal" && attribute.i() == 1) ||
                          (name == "qk_output" && attribute.i() == 0) ||
                          name.ends_with("_norm_epsilon");  // The norms' weights are inputs.
    if (!is_usual && !std::ranges::contains(attributes, attribute.name()))
      decline("{} has the attribute {}", describe_node(node), quote(attribute.name()));
  }
  for (int index = 0; index < node.input_size(); ++index) {
    if (!node.input(index).empty() && !std::ranges::contains(inputs, index))
      decline("{} has the input {}", describe_node(node), quote(node.input(index)));
  }
}

class SiteMatcher {
 public:
  explicit SiteMatcher(const Trials& trials) : trials_(trials) {}

  [[nodiscard]] std::optional<Site> match(const onnx::NodeProto& node) const {
    if (is_contrib(node, "GroupQueryAttention")) return match_grouped(node);
    if (is_contrib(node, "MultiHeadAttention")) return match_multi_head(node);
    if (is_standard(node, "Attention")) return match_standard(node);
    return is_standard(node, "MatMul") ? match_spelled_out(node) : std::nullopt;
  }

 private:
  // For a node that appends to the caches itself.
  void take_own_caches(const onnx::NodeProto& node, int first_past, Site& site) const {
    const auto cache_at = [&](int offset) {
      const Decoder::Cache* cache =
          find_cache(trials_, input_of(node, first_past + offset), output_of(node, 1 + offset));
      if (cache == nullptr) decline("{} does not extend a cache as it is", describe_node(node));
      return cache;
    };
    take_sizes(*cache_at(0), *cache_at(1), node, site);
  }

  static void take_sizes(const Decoder::Cache& keys, const Decoder::Cache& values,
                         const onnx::NodeProto& node, Site& site) {
    if (keys.heads != values.heads || keys.size != values.size || site.heads < keys.heads ||
        site.heads % keys.heads != 0 || std::cmp_greater(keys.size, kernels::CacheForm::max_size))
      decline("{} has heads of unusual numbers or sizes", describe_node(node));
    site.cache_heads = keys.heads;
    site.size = keys.size;
  }

  // For one that is given whole caches, which other nodes have extended.
  void take_views(const std::string& keys, CacheLayout key_layout, const std::string& values,
                  CacheLayout value_layout, Site& site) const {
    const CacheView key_view = trace_cache(trials_, keys, key_layout);
    const CacheView value_view = trace_cache(trials_, values, value_layout);
    if (!value_view.factors.empty()) decline("{} scales its values", describe_node(*site.last));
    site.keys = {key_view.added, true};
    site.values = {value_view.added, true};
    if (key_view.added.empty() != value_view.added.empty())
      decline("{} mixes a source's cache with another", describe_node(*site.last));
    if (key_view.added.empty()) {
      site.source_keys = key_view.cache;
      site.source_values = value_view.cache;
    }
    site.factors.append_range(key_view.factors);
    take_sizes(*key_view.cache, *value_view.cache, *site.last, site);
  }

  [[nodiscard]] Site::Heads by_rank(const std::string& name) const {
    return {name, !name.empty() && trials_.shape(name).size() == 4};
  }

  static void take_scale(const onnx::NodeProto& node, Site& site) {
    const float scale = float_attribute(node, "scale");
    site.scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(site.size));
    site.softcap = std::max(float_attribute(node, "softcap"), 0.0F);
  }

  [[nodiscard]] Site match_grouped(const onnx::NodeProto& node) const {
    allow_only(node,
               {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary",
                "rotary_interleaved", "smooth_softmax", "sliding_window_cache"},
               {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
    Site site{.last = &node,
              .result = {node.output(0)},
              .queries = {node.input(0)},
              .keys = {input_of(node, 1)},
              .values = {input_of(node, 2)},
              .heads = integer_attribute(node, "num_heads"),
              .is_causal = true,
              .window = std::max<std::int64_t>(integer_attribute(node, "local_window_size"), 0),
              .sinks = input_of(node, 11),
              .has_zero_sinks = integer_attribute(node, "smooth_softmax") == 1,
              .interleaved = integer_attribute(node, "rotary_interleaved") != 0,
              .last_position = input_of(node, 5),
              .length = input_of(node, 6)};
    if (integer_attribute(node, "local_window_size", -1) == 0)
      decline("{} has a window of 0", describe_node(node));
    take_own_caches(node, 3, site);
    take_scale(node, site);
    if (integer_attribute(node, "do_rotary") != 0) {
      site.cosines = input_of(node, 7);
      site.sines = input_of(node, 8);
      site.positions = input_of(node, 9);
    }
    if (!input_of(node, 10).empty()) site.masks.push_back({node.input(10)});
    return site;
  }

  [[nodiscard]] Site match_multi_head(const onnx::NodeProto& node) const {
    allow_only(node, {"num_heads", "scale", "unidirectional", "mask_filter_value"},
               {0, 1, 2, 5, 6, 7});
    Site site{.last = &node,
              .result = {node.output(0)},
              .queries = {node.input(0)},
              .heads = integer_attribute(node, "num_heads")};
    take_keys_and_values(node, 6, "unidirectional", site);
    if (!input_of(node, 5).empty()) site.masks.push_back({node.input(5)});
    return site;
  }

  [[nodiscard]] Site match_standard(const onnx::NodeProto& node) const {
    allow_only(
        node, {"q_num_heads", "kv_num_heads", "scale", "softcap", "is_causal", "softmax_precision"},
        {0, 1, 2, 3, 4, 5});
    const Site::Heads queries = by_rank(node.input(0));
    Site site{.last = &node,
              .result = {node.output(0), queries.heads_first},
              .queries = queries,
              .heads = queries.heads_first ? trials_.shape(queries.name)[1]
                                           : integer_attribute(node, "q_num_heads")};
    take_keys_and_values(node, 4, "is_causal", site);
    if (const std::string mask = input_of(node, 3); !mask.empty()) {
      if (site.softcap > 0) decline("{} has both a mask and a softcap", describe_node(node));
      site.masks.push_back({mask, trials_.type(mask) == DataType::boolean
                                      ? Site::Mask::Kind::shows
                                      : Site::Mask::Kind::added});
    }
    return site;
  }

  void take_keys_and_values(const onnx::NodeProto& node, int first_past, const char* causal,
                            Site& site) const {
    site.is_causal = integer_attribute(node, causal) != 0;
    site.keys = by_rank(input_of(node, 1));
    site.values = by_rank(input_of(node, 2));
    if (site.keys.name.empty() || site.values.name.empty())
      decline("{} has packed keys and values", describe_node(node));
    if (!input_of(node, first_past).empty()) {
      take_own_caches(node, first_past, site);
    } else {
      // Its triangle would start at the first key, and not at the first new one.
      if (site.is_causal) decline("{} is causal, but has no past of its own", describe_node(node));
      const auto layout = [](const Site::Heads& heads) {
        return heads.heads_first ? CacheLayout::by_head : CacheLayout::by_token;
      };
      take_views(node.input(1), layout(site.keys), node.input(2), layout(site.values), site);
    }
    take_scale(node, site);
  }

  // The node behind `name`, past copies and casts.
  [[nodiscard]] const onnx::NodeProto* behind(const std::string& name) const {
    const onnx::NodeProto* node = trials_.producer(name);
    while (node != nullptr && keeps_numbers(trials_, *node))
      node = trials_.producer(node->input(0));
    return node;
  }

  // PyTorch clears the NaN of a row that sees no key, and every row of ours sees one.
  [[nodiscard]] const onnx::NodeProto* find_softmax(const std::string& weights) const {
    const onnx::NodeProto* node = behind(weights);
    if (node != nullptr && is_standard(*node, "Where")) {
      const onnx::NodeProto* test = behind(node->input(0));
      if (test == nullptr || !is_standard(*test, "IsNaN") || test->input(0) != node->input(2))
        return nullptr;
      node = behind(node->input(2));
    }
    return node != nullptr && is_standard(*node, "Softmax") ? node : nullptr;
  }

  // The scores before the mask that `node` applies. Nothing if it applies none.
  std::optional<std::string> take_mask(const onnx::NodeProto& node, Site& site) const {
    const auto is_scores = [&](int index) { return trials_.has_content(node.input(index)); };
    if (is_standard(node, "Add")) {
      site.masks.push_back({node.input(is_scores(0) ? 1 : 0)});
      return node.input(is_scores(0) ? 0 : 1);
    }
    if (!is_standard(node, "Where")) return std::nullopt;
    site.masks.push_back({node.input(0),
                          is_scores(1) ? Site::Mask::Kind::shows : Site::Mask::Kind::hides,
                          node.input(is_scores(1) ? 2 : 1)});
    return node.input(is_scores(1) ? 1 : 2);
  }

  // MatMul, scales, masks, Softmax, MatMul.
  [[nodiscard]] std::optional<Site> match_spelled_out(const onnx::NodeProto& node) const {
    const onnx::NodeProto* softmax = find_softmax(node.input(0));
    if (softmax == nullptr || !trials_.has_content(node.input(1))) return std::nullopt;
    const Shape shape = trials_.shape(softmax->input(0));
    const std::int64_t axis = integer_attribute(
        *softmax, "axis", standard_opset(trials_.graph().model().proto) < 13 ? 1 : -1);
    if (shape.size() != 4 || shape[0] != 1 || (axis != -1 && axis != 3))
      decline("{} is not over [batch, heads, tokens, keys]", describe_node(*softmax));

    Site site{.last = &node, .result = {node.output(0), true}, .heads = shape[1]};
    const onnx::NodeProto* step = behind(softmax->input(0));
    while (const auto scores = step != nullptr ? take_mask(*step, site) : std::nullopt)
      step = behind(*scores);
    while (const auto scores =
               step != nullptr ? take_factor(trials_, *step, site.factors) : std::nullopt)
      step = behind(*scores);
    if (step == nullptr || !is_standard(*step, "MatMul")) {
      decline("the scores of {} come from {}", describe_node(*softmax),
              step != nullptr ? describe_node(*step) : "an input");
    }
    site.queries = {step->input(0), true};
    take_views(step->input(1), CacheLayout::transposed, node.input(1), CacheLayout::by_head, site);
    return site;
  }

  const Trials& trials_;
};

void check_shapes(const Trials& trials, const Site& site) {
  const bool is_joined = site.keys.name.empty() && site.source_keys == nullptr;
  const auto check = [&](const Site::Heads& value, std::int64_t heads) {
    for (const Trials::Step& step : trials.steps()) {
      const Shape wanted = value.heads_first ? Shape{1, heads, step.tokens, site.size}
                                             : Shape{1, step.tokens, heads * site.size};
      if (step.is_optional() || trials.shape(value.name, step) == wanted) continue;
      decline("{} takes {} as {}, and not as {}", describe_node(*site.last), quote(value.name),
              format_shape(trials.shape(value.name, step)), format_shape(wanted));
    }
    if (!trials.is_by_token(value.name))
      decline("{} is the same for all tokens", quote(value.name));
  };
  check(site.queries, site.heads + (is_joined ? 2 * site.cache_heads : 0));
  check(site.result, site.heads);
  if (site.keys.name.empty()) return;
  check(site.keys, site.cache_heads);
  check(site.values, site.cache_heads);
}

}  // namespace

std::set<std::string> AttentionSite::settings() const {
  std::set<std::string> names{last_position, length, positions, sinks};
  for (const Factor& factor : factors) names.insert(factor.name);
  for (const Mask& mask : masks) names.insert({mask.name, mask.filler});
  names.erase("");
  return names;
}

std::vector<AttentionSite> find_attention_sites(const Trials& trials) {
  const SiteMatcher matcher(trials);
  std::vector<Site> sites;
  for (const Graph::Node& node : trials.graph().nodes()) {
    if (std::optional<Site> site = matcher.match(*node.proto))
      check_shapes(trials, sites.emplace_back(*std::move(site)));
  }
  if (sites.empty()) decline("it has no attention of a known form");
  return sites;
}

}  // namespace stagepipe
