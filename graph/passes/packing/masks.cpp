#include "graph/passes/packing/masks.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "base/printable.h"
#include "model/tensor_proto.h"
#include "model/walk.h"
#include "tensor/pool.h"

namespace stagepipe {
namespace {

using Mask = AttentionSite::Mask;

// Added to a score, or in its place, this leaves it no share.
constexpr double hiding_score = -1e4;

// What masks leave of one step's scores. Both are [heads, tokens, keys].
struct Scores {
  std::vector<bool> visible;
  std::vector<float> biases = std::vector<float>(visible.size());
};

void apply_mask(const Mask& mask, const Trials::Step& step, std::int64_t heads, Bias bias,
                Scores& scores) {
  const Value& value = step.values.at(mask.name);
  Shape shape = value.shape;
  shape.insert(shape.begin(), 4 - std::min(4UZ, shape.size()), 1);
  const std::int64_t keys = std::ssize(scores.visible) / heads / step.tokens;
  const auto spreads_to = [](std::int64_t size, std::int64_t all) {
    return size == 1 || size == all;
  };
  if (!std::ranges::equal(shape, Shape{1, heads, step.tokens, keys}, spreads_to)) {
    decline("mask {} is {} for {} tokens after {}", quote(mask.name), format_shape(value.shape),
            step.tokens, step.past);
  }
  const auto hides = [](double score) { return score <= hiding_score; };
  if (!mask.filler.empty() && !std::ranges::all_of(to_doubles(step.values.at(mask.filler)), hides))
    decline("mask {} does not hide what it masks", quote(mask.name));
  const std::vector<double> numbers = to_doubles(value);
  for (std::int64_t index = 0; index < std::ssize(scores.visible); ++index) {
    const std::int64_t row = index / keys;
    const double number =
        numbers[((row / step.tokens % shape[1]) * shape[2] + row % step.tokens % shape[2]) *
                    shape[3] +
                index % keys % shape[3]];
    if (mask.kind == Mask::Kind::added && number != 0 && !hides(number)) {
      if (bias == Bias::declined) decline("mask {} adds a bias to the scores", quote(mask.name));
      scores.biases[index] += static_cast<float>(number);
    } else if ((number != 0) != (mask.kind == Mask::Kind::shows)) {
      scores.visible[index] = false;
    }
  }
}

std::vector<bool> causal_flags(const Trials::Step& step, std::int64_t heads, std::int64_t window) {
  std::vector<bool> visible(heads * step.tokens * step.length());
  for (std::int64_t index = 0; index < std::ssize(visible); ++index) {
    const std::int64_t back =
        step.past + index / step.length() % step.tokens - index % step.length();
    visible[index] = back >= 0 && (window == 0 || back < window);
  }
  return visible;
}

// The integers that the masks' making compares or counts with.
std::set<double> find_thresholds(const Trials& trials, const AttentionSite& site) {
  constexpr std::array counting{"Trilu", "Less", "Greater", "LessOrEqual", "GreaterOrEqual",
                                "Equal", "Add",  "Sub",     "Mod",         "Div",
                                "Min",   "Max",  "Clip",    "Range",       "Slice"};
  std::set<double> thresholds;
  std::set<std::pair<std::string, bool>> seen;
  std::vector<std::pair<std::string, bool>> pending;
  pending.reserve(site.masks.size());
  for (const Mask& mask : site.masks) pending.emplace_back(mask.name, false);
  while (!pending.empty()) {
    const auto [name, counts] = std::move(pending.back());
    pending.pop_back();
    if (name.empty() || !seen.emplace(name, counts).second) continue;
    const onnx::TensorProto* weight = trials.graph()[trials.graph().id_of(name)].dense;
    if (counts && weight != nullptr && is_integer(trials.type(name)) &&
        Model::keeps_inline(*weight))
      thresholds.insert_range(to_doubles(value_of(*weight, *std::make_shared<Pool>())));
    const onnx::NodeProto* node = trials.producer(name);
    if (node == nullptr || is_standard(*node, "Shape")) continue;
    for (const std::string& input : node->input()) {
      pending.emplace_back(input, std::ranges::contains(counting, node->op_type()) ||
                                      (counts && trials.is_fixed(name)));
    }
  }
  return thresholds;
}

// No trial is a long prompt, whose mask would take gigabytes. So a mask may have no length in it at
// which to change, but for the window that the trials have shown.
void check_thresholds(const Trials& trials, const AttentionSite& site) {
  const auto longest_prompt = static_cast<double>(trials.steps().at(1).tokens);
  const auto context = static_cast<double>(trials.steps().at(3).length());
  for (const double threshold : find_thresholds(trials, site)) {
    const double length = std::abs(threshold);
    if (length >= longest_prompt && length < context &&
        std::abs(length - static_cast<double>(site.window)) > 1)
      decline("the mask of {} may change past {} tokens", describe_node(*site.last), length);
  }
}

void check_sees_whole_source(const Trials& trials, const AttentionSite& site) {
  for (const Trials::Step& step : trials.steps()) {
    const std::int64_t keys = trials.shape(site.source_keys->names.input, step)[2];
    Scores scores{std::vector<bool>(site.heads * step.tokens * keys, true)};
    for (const Mask& mask : site.masks) apply_mask(mask, step, site.heads, Bias::declined, scores);
    if (std::ranges::contains(scores.visible, false))
      decline("{} does not see all of the encoder's result", describe_node(*site.last));
  }
}

// `table` is the biases of the context's last token.
bool goes_by_distance(const Scores& scores, const Trials::Step& step, std::int64_t heads,
                      const std::vector<float>& table) {
  const std::int64_t context = std::ssize(table) / heads;
  return std::ranges::all_of(std::views::iota(0Z, std::ssize(scores.biases)), [&](auto index) {
    const std::int64_t row = index / step.length();
    const std::int64_t back = step.past + row % step.tokens - index % step.length();
    return !scores.visible[index] ||
           scores.biases[index] == table[(row / step.tokens + 1) * context - 1 - back];
  });
}

void settle_masks(const Trials& trials, AttentionSite& site, Bias bias) {
  const bool differs_by_head = std::ranges::any_of(site.masks, [&](const Mask& mask) {
    const Shape& shape = trials.steps().front().values.at(mask.name).shape;
    return shape.size() > 2 && shape[shape.size() - 3] > 1;
  });
  const std::int64_t heads = differs_by_head || bias == Bias::by_distance ? site.heads : 1;
  const auto scores_at = [&](const Trials::Step& step) {
    Scores scores{site.is_causal ? causal_flags(step, heads, site.window)
                                 : std::vector<bool>(heads * step.tokens * step.length(), true)};
    for (const Mask& mask : site.masks) apply_mask(mask, step, heads, bias, scores);
    return scores;
  };

  const Trials::Step& last = trials.steps().at(3);
  Scores longest = scores_at(last);
  const std::int64_t seen = std::ranges::count(longest.visible, true) / heads;
  const bool has_own_window =
      seen < std::min(last.length(), site.window > 0 ? site.window : seen + 1);
  const std::int64_t window = has_own_window ? seen : site.window;
  // Only the optional step shows that a prompt has the window too.
  const bool is_proven = !has_own_window || trials.steps().back().is_optional();
  for (const Trials::Step& step : trials.steps()) {
    const Scores scores = scores_at(step);
    if (!is_proven || seen == 0 || scores.visible != causal_flags(step, heads, window)) {
      decline("the mask of {} is not causal for {} tokens after {}", describe_node(*site.last),
              step.tokens, step.past);
    }
    if (bias == Bias::by_distance && !goes_by_distance(scores, step, heads, longest.biases))
      decline("the bias of {} depends on more than distance", describe_node(*site.last));
  }
  site.window = window;
  // Such a bias has distances in it at which it changes, and the table holds them all.
  if (bias == Bias::by_distance &&
      std::ranges::any_of(longest.biases, [](float each) { return each != 0; }))
    site.biases = std::move(longest.biases);
  else
    check_thresholds(trials, site);
}

}  // namespace

void settle(const Trials& trials, AttentionSite& site, Bias bias) {
  for (const Factor& factor : site.factors) {
    const std::vector<double> numbers = to_doubles(trials.constant(factor.name));
    if (numbers.size() != 1) decline("{} scales scores unevenly", quote(factor.name));
    site.scale =
        static_cast<float>(factor.divides ? site.scale / numbers[0] : site.scale * numbers[0]);
  }
  if (!site.length.empty() &&
      (!trials.is_length(site.length) || !trials.is_length(site.last_position, -1) ||
       (!site.positions.empty() && trials.position_offset(site.positions) != 0)))
    decline("{} is not given its sequence's own lengths and positions", describe_node(*site.last));
  if (site.source_keys != nullptr) return check_sees_whole_source(trials, site);
  if (site.softcap > 0 && bias == Bias::by_distance) bias = Bias::declined;
  if (!site.is_causal || !site.masks.empty()) settle_masks(trials, site, bias);
}

}  // namespace stagepipe
