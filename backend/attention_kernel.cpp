#include "backend/attention_kernel.h"

#include <algorithm>
#include <span>

#include <sys/mman.h>

#include "backend/kernel_nodes.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "model/walk.h"
#include "tensor/pool.h"

namespace stagepipe {
namespace {

// Empty if it is omitted.
template <class Element>
std::span<const Element> elements_of(const Ort::KernelContext& context, std::size_t index) {
  if (index >= context.GetInputCount()) return {};
  const Ort::ConstValue input = context.GetInput(index);
  if (input == nullptr) return {};
  return {input.GetTensorData<Element>(), input.GetTensorSizeInBytes() / sizeof(Element)};
}

// Huge pages, which take milliseconds to fault in. All layers' caches grow in step, so each starts
// at another place in its first page: otherwise one microbatch would pay for all of theirs.
Buffer reserve_cache(std::size_t bytes) {
  static std::atomic<std::size_t> count = 0;
  constexpr std::size_t page_bytes = 64_KiB;
  const std::size_t skipped = count++ * 13 * page_bytes % 2_MiB;
  Buffer cache = untouched_zeros(skipped + bytes).slice(skipped, bytes);
  madvise(cache.data(), bytes, MADV_HUGEPAGE);
  return cache;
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

AttentionKernel::AttentionKernel(const onnx::NodeProto& node, std::size_t cache_blocks)
    : settings_{.form = cache_form(node),
                .heads = static_cast<std::size_t>(integer_attribute(node, "heads")),
                .scale = float_attribute(node, "scale"),
                .softcap = float_attribute(node, "softcap"),
                .window = static_cast<std::size_t>(integer_attribute(node, "window")),
                .interleaved = integer_attribute(node, "interleaved") != 0},
      cache_blocks_(cache_blocks),
      cache_(reserve_cache(cache_blocks * settings_.form.block_bytes())) {
  settings_.cache = cache_.data();
}

std::vector<kernels::TokenPlace> AttentionKernel::find_places(const Ort::KernelContext& context) {
  const auto ends = elements_of<std::int32_t>(context, AttentionInput::cumulative_lengths);
  const auto pasts = elements_of<std::int32_t>(context, AttentionInput::past_lengths);
  const auto table = elements_of<std::int32_t>(context, AttentionInput::block_table);
  check_invariant(!pasts.empty() && ends.size() == pasts.size() + 1);
  const std::size_t width = table.size() / pasts.size();
  const std::size_t blocks = std::ranges::max(table) + 1;
  check_invariant(blocks <= cache_blocks_);
  used_blocks_ = std::max<std::size_t>(used_blocks_, blocks);

  std::vector<kernels::TokenPlace> places;
  places.reserve(ends.back());
  for (std::size_t sequence = 0; sequence < pasts.size(); ++sequence) {
    const std::size_t end = pasts[sequence] + ends[sequence + 1] - ends[sequence];
    check_invariant(end <= width * kernels::CacheForm::block_tokens);
    for (std::size_t position = pasts[sequence]; position < end; ++position)
      places.push_back({position, &table[sequence * width]});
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

  const auto rows_of = [&](std::size_t index) {
    const std::span<const float> all = elements_of<float>(context, index);
    return kernels::Attention::Rows{all.data(), all.size() / places.size()};
  };
  const std::size_t width = attention.heads * attention.form.size;
  const std::size_t cache_width = attention.form.heads * attention.form.size;
  attention.queries = rows_of(AttentionInput::queries);
  attention.keys = rows_of(AttentionInput::keys);
  attention.values = rows_of(AttentionInput::values);
  if (attention.keys.first == nullptr) {
    check_invariant(attention.queries.stride == width + 2 * cache_width);
    attention.keys = {attention.queries.first + width, attention.queries.stride};
    attention.values = {attention.keys.first + cache_width, attention.queries.stride};
  }
  attention.result = context.GetOutput(0, {1, std::ssize(places), static_cast<std::int64_t>(width)})
                         .GetTensorMutableData<float>();
  if (kernels::attend(attention, set, threads)) return;
  fail(ErrorKind::node_failed, "a key or a value is {}",
       attention.form.is_fp16
           ? "NaN, or past the range of a 16-bit cache; start with --cache-type fp32"
           : "infinite or NaN");
}

}  // namespace stagepipe
