#include "graph/kinds/packed.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/phase.h"
#include "kernels/attention.h"

namespace stagepipe {

std::size_t blocks_for(std::size_t tokens) {
  return (tokens + kernels::CacheForm::block_tokens - 1) / kernels::CacheForm::block_tokens;
}

std::vector<ValueInfo> packed_input_types() {
  const ValueType row{DataType::int64, {{{1}, {.name = "tokens"}}}};
  const auto open = [](DataType type, std::size_t rank) {
    return ValueType{type, std::vector<Dimension>(rank)};
  };
  return {{PackedInput::tokens, row},
          {PackedInput::positions, row},
          {PackedInput::mask_lengths, row},
          {PackedInput::cumulative_lengths, open(DataType::int32, 1)},
          {PackedInput::past_lengths, open(DataType::int32, 1)},
          {PackedInput::block_table, open(DataType::int32, 2)},
          {PackedInput::window_table, open(DataType::int32, 2)},
          {PackedInput::state_slots, open(DataType::int32, 2)},
          {PackedInput::source_lengths, open(DataType::int32, 1)},
          {PackedInput::source_table, open(DataType::int32, 2)},
          {PackedInput::sampled_rows, {DataType::int64, {{{.name = "sampled"}}}}}};
}

InputShapes packed_shapes(const PackedExtent& extent) {
  const auto tokens = static_cast<std::int64_t>(extent.tokens);
  const auto sequences = static_cast<std::int64_t>(extent.sequences);
  const auto table = [&](std::size_t length) {
    return Shape{sequences, static_cast<std::int64_t>(blocks_for(length))};
  };
  return {{PackedInput::tokens, {1, tokens}},
          {PackedInput::positions, {1, tokens}},
          {PackedInput::mask_lengths, {1, tokens}},
          {PackedInput::cumulative_lengths, {sequences + 1}},
          {PackedInput::past_lengths, {sequences}},
          {PackedInput::block_table, table(extent.context)},
          {PackedInput::window_table, table(extent.context)},
          {PackedInput::state_slots, {sequences, 2}},
          {PackedInput::source_lengths, {sequences}},
          {PackedInput::source_table, table(extent.source_length)},
          {PackedInput::sampled_rows, {sequences + static_cast<std::int64_t>(extent.guesses)}}};
}

NamedValues packed_inputs(const Signature& signature, std::span<const PackedRun> runs) {
  std::map<std::string_view, std::vector<std::int64_t>> numbers;
  std::vector<std::int64_t>& tokens = numbers[PackedInput::tokens];
  std::vector<std::int64_t>& sampled = numbers[PackedInput::sampled_rows];
  std::size_t context = 0;
  std::size_t source_length = 0;
  for (const PackedRun& run : runs) {
    context = std::max(context, run.past_length + run.tokens.size());
    source_length = std::max(source_length, run.places.source_length);
  }
  const auto add_row = [&](const char* name, std::span<const std::int32_t> blocks,
                           std::size_t length, std::size_t longest) {
    std::vector<std::int64_t>& table = numbers[name];
    table.append_range(blocks.first(blocks_for(length)));
    table.resize(table.size() + blocks_for(longest) - blocks_for(length));
  };

  numbers[PackedInput::cumulative_lengths] = {0};
  for (const PackedRun& run : runs) {
    const std::size_t end = run.past_length + run.tokens.size();
    tokens.append_range(run.tokens);
    for (std::size_t position = run.past_length; position < end; ++position) {
      numbers[PackedInput::positions].push_back(static_cast<std::int64_t>(position));
      numbers[PackedInput::mask_lengths].push_back(
          static_cast<std::int64_t>(std::max(run.prompt_length, position + 1)));
    }
    numbers[PackedInput::cumulative_lengths].push_back(std::ssize(tokens));
    numbers[PackedInput::past_lengths].push_back(static_cast<std::int64_t>(run.past_length));
    const OtherPlaces& places = run.places;
    add_row(PackedInput::block_table, run.blocks, end, context);
    add_row(PackedInput::window_table,
            places.window_blocks.empty() ? run.blocks : places.window_blocks, end, context);
    add_row(PackedInput::source_table, places.source_blocks, places.source_length, source_length);
    numbers[PackedInput::source_lengths].push_back(static_cast<std::int64_t>(places.source_length));
    numbers[PackedInput::state_slots].append_range(
        std::array{places.state_before, places.state_after});
    sampled.append_range(std::views::iota(tokens.size() - run.sampled, tokens.size()));
  }
  if (sampled.empty()) sampled.push_back(0);

  InputShapes shapes = packed_shapes({tokens.size(), runs.size(), context, 0, source_length});
  shapes[PackedInput::sampled_rows] = {std::ssize(sampled)};
  NamedValues inputs;
  inputs.reserve(signature.inputs.size());
  for (const auto& [name, id, type] : signature.inputs) {
    if (phase_of(name) == Phase::decoder)
      inputs.push_back({name, from_integers(type.element, shapes.at(name), numbers.at(name))});
  }
  return inputs;
}

NamedValues sample_packed_inputs(const Signature& signature, const PackedExtent& extent) {
  const std::vector<std::int64_t> tokens(extent.tokens);
  const std::vector<std::int32_t> blocks(blocks_for(extent.context));
  std::vector<PackedRun> runs;
  for (std::size_t run = 0; run < extent.sequences; ++run) {
    const std::size_t count =
        std::min(extent.context, run == 0 ? extent.tokens + 1 - extent.sequences : 1);
    runs.push_back({std::span(tokens).first(count),
                    extent.context - count,
                    0,
                    blocks,
                    1,
                    {.source_blocks = std::vector<std::int32_t>(blocks_for(extent.source_length)),
                     .source_length = extent.source_length}});
  }
  return packed_inputs(signature, runs);
}

}  // namespace stagepipe
