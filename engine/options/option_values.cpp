#include "engine/options/option_values.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/printable.h"
#include "base/words.h"
#include "partitioner/resources.h"

namespace stagepipe {

std::vector<std::uint64_t> parse_budgets(std::string_view text) {
  if (text.empty()) return {parse_bytes(text)};
  std::vector<std::uint64_t> budgets;
  for (const std::string_view size : split(text, ',')) budgets.push_back(parse_bytes(size));
  return budgets;
}

std::vector<DeviceChoice> parse_devices(std::string_view text) {
  if (text.empty()) return {DeviceChoice::parse(text)};
  return split(text, ',') | std::views::transform(DeviceChoice::parse) |
         std::ranges::to<std::vector>();
}

void add_dimensions(std::string_view text, InputSizes& choices) {
  for (const std::string_view setting : split(text, ',')) {
    const std::size_t equals = setting.rfind('=');
    const auto size = parse_number<std::int64_t>(trim(setting.substr(equals + 1)));
    if (equals == std::string_view::npos || !size || *size < 0) {
      fail(ErrorKind::invalid, "{} is not NAME=SIZE; write it like batch_size=4", quote(setting));
    }
    choices.dimensions[std::string(trim(setting.substr(0, equals)))] = *size;
  }
}

void add_shape(std::string_view text, InputSizes& choices) {
  const std::size_t equals = text.rfind('=');
  std::string sizes = lowercase(trim(text.substr(equals + 1)));
  std::erase_if(sizes, [](char letter) { return std::string_view("[]()").contains(letter); });
  std::ranges::replace(sizes, ',', 'x');
  Shape shape;
  for (const std::string_view size : split(sizes, 'x'))
    shape.push_back(parse_number<std::int64_t>(trim(size)).value_or(-1));
  if (equals == std::string_view::npos || !element_count(shape)) {
    fail(ErrorKind::invalid, "{} is not INPUT=SHAPE; write it like image=1x3x224x224", quote(text));
  }
  choices.shapes[std::string(trim(text.substr(0, equals)))] = shape;
}

void add_fixed_input(std::string_view text, FixedInputs& fixed) {
  const std::size_t equals = text.rfind('=');
  const std::string word = lowercase(trim(text.substr(equals + 1)));
  std::optional<std::int64_t> number = parse_number<std::int64_t>(word);
  if (word == "true" || word == "false") number = word == "true" ? 1 : 0;
  if (equals == std::string_view::npos || !number)
    fail(ErrorKind::invalid,
         "{} is not INPUT=VALUE with one integer or boolean; write it like use_cache_branch=false",
         quote(text));
  fixed[std::string(trim(text.substr(0, equals)))] = *number;
}

std::vector<std::uint32_t> parse_rank_counts(std::string_view text) {
  std::set<std::uint32_t> counts{parse_in_range(text.substr(0, text.find(',')), 1U, max_ranks)};
  for (const std::string_view count : split(text, ','))
    counts.insert(parse_in_range(count, 1U, max_ranks));
  return {counts.begin(), counts.end()};
}

StateNames parse_state_pair(std::string_view text) {
  const std::vector<std::string_view> names = split(text, '=');
  if (names.size() != 2)
    fail(ErrorKind::invalid, "{} is not INPUT=OUTPUT; write it like h=h_next", quote(text));
  return {std::string(trim(names[0])), std::string(trim(names[1]))};
}

}  // namespace stagepipe
