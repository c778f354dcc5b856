#include "backend/attention_kernel.h"

#include <algorithm>

#include "backend/kernel_nodes.h"
#include "backend/ort/kernel_inputs.h"
#include "base/error.h"
#include "model/walk.h"

namespace stagepipe {
namespace {

void store_or_fail(const kernels::Attention& attention, const kernels::InstructionSet& set,
                   const kernels::Threads& threads) {
  if (kernels::store_keys(attention, set, threads)) return;
  fail(ErrorKind::node_failed, "a key or a value is {}",
       attention.form.is_fp16
           ? "NaN, or past the range of a 16-bit cache; start with --cache-type fp32"
           : "infinite or NaN");
}

// Returns how many pairs they turn.
std::size_t add_rotations(const Ort::KernelContext& context,
                          std::vector<kernels::TokenPlace>& places) {
  const auto cosines = elements_of<float>(context, AttentionInput::cosines);
  if (cosines.empty()) return 0;
  const auto sines = elements_of<float>(context, AttentionInput::sines);
  const auto rows = elements_of<std::int64_t>(context, AttentionInput::rotary_rows);
  const std::size_t pairs =
      context.GetInput(AttentionInput::cosines).GetTensorTypeAndShapeInfo().GetShape().back();
  check_invariant(rows.size() == places.size() && sines.size() == cosines.size());
  for (std::size_t token = 0; token < places.size(); ++token) {
    if (static_cast<std::size_t>(rows[token]) >= cosines.size() / pairs)
      fail(ErrorKind::node_failed, "position {} is past its rotary table", places[token].position);
    places[token].cosines = &cosines[rows[token] * pairs];
    places[token].sines = &sines[rows[token] * pairs];
  }
  return pairs;
}

}  // namespace

AttentionKernel::AttentionKernel(const onnx::NodeProto& node, LayerCache& cache)
    : settings_{.form = cache_form(node),
                .heads = static_cast<std::size_t>(integer_attribute(node, "heads")),
                .scale = float_attribute(node, "scale"),
                .softcap = float_attribute(node, "softcap"),
                .window = static_cast<std::size_t>(integer_attribute(node, "window")),
                .interleaved = integer_attribute(node, "interleaved") != 0},
      is_over_source_(source_number(node) > 0),
      cache_(cache) {
  settings_.cache = cache_.unit(0);
}

std::vector<kernels::TokenPlace> AttentionKernel::find_places(const Ort::KernelContext& context) {
  const auto ends = elements_of<std::int32_t>(context, AttentionInput::cumulative_lengths);
  const auto pasts = elements_of<std::int32_t>(context, AttentionInput::past_lengths);
  const auto table = elements_of<std::int32_t>(context, AttentionInput::block_table);
  check_invariant(!pasts.empty() && ends.size() == pasts.size() + 1);
  const std::size_t width = table.size() / pasts.size();
  cache_.note_use(std::ranges::max(table));

  std::vector<kernels::TokenPlace> places;
  places.reserve(ends.back());
  for (std::size_t sequence = 0; sequence < pasts.size(); ++sequence) {
    const std::size_t past = pasts[sequence];
    const std::size_t count = ends[sequence + 1] - ends[sequence];
    for (std::size_t token = 0; token < count; ++token)
      places.push_back({is_over_source_ ? past - 1 : past + token, &table[sequence * width]});
    check_invariant(places.back().position < width * kernels::CacheForm::block_tokens);
  }
  return places;
}

void AttentionKernel::compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
                              const kernels::Threads& threads) {
  std::vector<kernels::TokenPlace> places = find_places(context);
  kernels::Attention attention = settings_;
  attention.turned_pairs = add_rotations(context, places);
  attention.tokens = places.data();
  attention.token_count = places.size();
  attention.sinks = elements_of<float>(context, AttentionInput::sinks).data();
  const auto biases = elements_of<float>(context, AttentionInput::biases);
  attention.biases = biases.data();
  attention.bias_length = biases.size() / attention.heads;
  check_invariant(biases.empty() || std::ranges::all_of(places, [&](const auto& place) {
                    return place.position < attention.bias_length;
                  }));

  const auto rows_of = [&](std::size_t index) {
    const std::span<const float> all = elements_of<float>(context, index);
    return kernels::Attention::Rows{all.data(), all.size() / places.size()};
  };
  const std::size_t width = attention.heads * attention.form.size;
  const std::size_t cache_width = attention.form.heads * attention.form.size;
  attention.queries = rows_of(AttentionInput::queries);
  attention.keys = rows_of(AttentionInput::keys);
  attention.values = rows_of(AttentionInput::values);
  if (attention.keys.first == nullptr && !is_over_source_) {
    check_invariant(attention.queries.stride == width + 2 * cache_width);
    attention.keys = {attention.queries.first + width, attention.queries.stride};
    attention.values = {attention.keys.first + cache_width, attention.queries.stride};
  }
  attention.result = context.GetOutput(0, {1, std::ssize(places), static_cast<std::int64_t>(width)})
                         .GetTensorMutableData<float>();
  if (!is_over_source_) store_or_fail(attention, set, threads);
  kernels::attend(attention, set, threads);
}

void SourceStoreKernel::compute(Ort::KernelContext& context, const kernels::InstructionSet& set,
                                const kernels::Threads& threads) const {
  const auto keys = elements_of<float>(context, 0);
  const auto values = elements_of<float>(context, 1);
  const auto blocks = elements_of<std::int32_t>(context, 2);
  const std::size_t width = form.heads * form.size;
  std::vector<kernels::TokenPlace> places(keys.size() / width);
  if (values.size() != keys.size() ||
      (places.size() - 1) / kernels::CacheForm::block_tokens + 1 != blocks.size())
    fail(ErrorKind::node_failed, "the encoder's result is not as long as its input");
  cache.note_use(std::ranges::max(blocks));
  for (std::size_t position = 0; position < places.size(); ++position)
    places[position] = {position, blocks.data()};
  store_or_fail({.form = form,
                 .cache = cache.unit(0),
                 .tokens = places.data(),
                 .token_count = places.size(),
                 .keys = {keys.data(), width},
                 .values = {values.data(), width}},
                set, threads);
  *context.GetOutput(0, {1}).GetTensorMutableData<float>() = 0;
}

}  // namespace stagepipe
