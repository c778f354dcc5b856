#include "graph/passes/packing/cache_views.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/printable.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

// For each element of a value, which element of the cache it is.
struct Origins {
  Shape shape;
  std::vector<std::int64_t> elements;

  [[nodiscard]] Shape strides() const {
    Shape strides(shape.size());
    std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                        std::multiplies());
    return strides;
  }

  // The value of `new_shape` whose axes move through this one by `steps`.
  [[nodiscard]] Origins walk(const Shape& new_shape, const Shape& steps) const {
    Origins result{new_shape, std::vector<std::int64_t>(element_count(new_shape).value_or(0))};
    for (auto [index, element] : std::views::enumerate(result.elements)) {
      std::int64_t source = 0;
      for (std::int64_t rest = index, axis = std::ssize(steps) - 1; axis >= 0; --axis) {
        source += rest % new_shape[axis] * steps[axis];
        rest /= new_shape[axis];
      }
      element = elements.at(source);
    }
    return result;
  }

  [[nodiscard]] Origins after(const onnx::NodeProto& node, const Shape& new_shape) const {
    const Shape old = strides();
    Shape steps(new_shape.size());
    if (is_standard(node, "Transpose")) {
      const onnx::AttributeProto* order = find_attribute(node, "perm");
      for (int axis = 0; axis < std::ssize(steps); ++axis)
        steps[axis] = old.at(order != nullptr ? order->ints().at(axis) : old.size() - 1 - axis);
    } else if (is_standard(node, "Expand")) {
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        steps.at(steps.size() - shape.size() + axis) = shape[axis] == 1 ? 0 : old[axis];
    } else {
      return {new_shape, elements};
    }
    return walk(new_shape, steps);
  }
};

bool moves_elements(const onnx::NodeProto& node) {
  return std::ranges::any_of(std::array{"Transpose", "Expand", "Reshape", "Unsqueeze", "Squeeze"},
                             [&](const char* type) { return is_standard(node, type); });
}

bool has_layout(const Origins& view, const Origins& cache, CacheLayout layout) {
  const std::int64_t heads = cache.shape[1];
  const std::int64_t keys = cache.shape[2];
  const std::int64_t size = cache.shape[3];
  const std::int64_t group = std::ssize(view.elements) / std::ssize(cache.elements);
  const auto is = [&](const Shape& shape, const Shape& axes, const Shape& steps) {
    return view.shape == shape && view.elements == cache.walk(axes, steps).elements;
  };
  if (layout == CacheLayout::by_head)
    return is({1, heads * group, keys, size}, {heads, group, keys, size},
              {keys * size, 0, size, 1});
  if (layout == CacheLayout::transposed)
    return is({1, heads * group, size, keys}, {heads, group, size, keys},
              {keys * size, 0, 1, size});
  return is({1, keys, heads * group * size}, {keys, heads, group, size}, {size, keys * size, 0, 1});
}

}  // namespace

std::optional<std::string> take_factor(const Trials& trials, const onnx::NodeProto& node,
                                       std::vector<Factor>& factors) {
  if (!is_standard(node, "Mul") && !is_standard(node, "Div")) return std::nullopt;
  const int scaled = is_standard(node, "Mul") && !trials.has_content(node.input(0)) ? 1 : 0;
  factors.push_back({node.input(1 - scaled), is_standard(node, "Div")});
  return node.input(scaled);
}

const Decoder::Cache* find_cache(const Trials& trials, const std::string& past,
                                 const std::string& present) {
  for (const Decoder::Cache& cache : trials.decoder().caches) {
    if (cache.names.input == trials.uncast(past) && trials.uncast(cache.names.output) == present)
      return &cache;
  }
  return nullptr;
}

CacheView trace_cache(const Trials& trials, const std::string& name, CacheLayout layout) {
  CacheView view;
  std::vector<const onnx::NodeProto*> moves;
  std::string whole = name;
  const onnx::NodeProto* node = trials.producer(name);
  while (node != nullptr) {
    std::optional<std::string> source = take_factor(trials, *node, view.factors);
    if (moves_elements(*node)) moves.push_back(node);
    if (moves_elements(*node) || keeps_numbers(trials, *node)) source = node->input(0);
    if (!source) break;
    node = trials.producer(whole = *source);
  }
  if (node != nullptr && is_standard(*node, "Concat") && node->input_size() == 2 &&
      (integer_attribute(*node, "axis") + 4) % 4 == 2) {
    view.cache = find_cache(trials, node->input(0), node->output(0));
    view.added = node->input(1);
  }
  for (const Decoder::Cache& cache : trials.decoder().source_caches) {
    if (cache.names.input == whole) view.cache = &cache;
  }
  if (view.cache == nullptr)
    decline("{} is not a cache with the new tokens added to it", quote(name));

  for (const Trials::Step& step : trials.steps()) {
    if (step.length() > 8) continue;
    Origins cache{trials.shape(whole, step)};
    cache.elements.resize(element_count(cache.shape).value_or(0));
    std::ranges::iota(cache.elements, 0);
    Origins moved = cache;
    for (const onnx::NodeProto* move : moves | std::views::reverse)
      moved = moved.after(*move, trials.shape(move->output(0), step));
    if (!has_layout(moved, cache, layout))
      decline("{} has its cache's elements in an unknown order", quote(name));
  }
  return view;
}

}  // namespace stagepipe
