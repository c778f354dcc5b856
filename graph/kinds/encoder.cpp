#include "graph/kinds/encoder.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "graph/input_shapes.h"
#include "graph/kinds/packed.h"
#include "graph/sizes.h"

namespace stagepipe {

InputShapes SourceEncoder::shapes(std::size_t length) const {
  const auto rows = static_cast<std::int64_t>(length);
  return {{tokens, {1, rows}},
          {mask, {1, rows}},
          {features, feature_shape},
          {encoded, {1, rows, width}},
          {blocks, {static_cast<std::int64_t>(blocks_for(length))}}};
}

NamedValues SourceEncoder::inputs(const Value& source) const {
  if (takes_features()) return {{features, source}};
  const std::vector<std::int64_t> ones(source.shape.back(), 1);
  NamedValues values;
  for (const auto& [name, type] : declared) {
    values.push_back({name, from_integers(type.element, source.shape,
                                          name == mask ? std::span(ones)
                                                       : source.bytes.as<const std::int64_t>())});
  }
  return values;
}

SourceEncoder measure_encoder(const Graph& graph, const DecoderConfig& config) {
  SourceEncoder encoder{.declared = declared_inputs(graph.model().proto.graph())};
  const auto count = [&](const char* name) {
    return std::ranges::count(encoder.declared, name, &ValueInfo::name);
  };
  const bool takes_features = count(SourceEncoder::features) == 1;
  if (std::ssize(encoder.declared) != (takes_features ? 1 : 1 + count(SourceEncoder::mask)) ||
      (!takes_features && count(SourceEncoder::tokens) == 0)) {
    fail(ErrorKind::invalid,
         "the encoder must take input_ids and perhaps attention_mask, or just input_features");
  }
  if (takes_features) {
    ValueType type = encoder.declared.front().type;
    if (type.dimensions && !type.dimensions->empty()) type.dimensions->front() = {1};
    encoder.feature_shape = type.fixed_shape().value_or(config.feature_shape);
    if (encoder.feature_shape.empty()) {
      fail(ErrorKind::invalid,
           "the shape of the encoder's input_features is open; put the model's config.json beside "
           "it");
    }
  }
  constexpr std::int64_t length = 3;
  const Sizes sizes = size_values(graph, encoder.shapes(length));
  const Shape result =
      sizes.types[graph.id_of(SourceEncoder::result)].fixed_shape().value_or(Shape());
  if (result.size() != 3 || result[1] < 1 || (!takes_features && result[1] != length)) {
    fail(ErrorKind::invalid, "the encoder's result is not [batch, length, width]{}",
         sizes.shapes_refused.empty() ? "" : ": " + sizes.shapes_refused);
  }
  if (takes_features) encoder.feature_length = result[1];
  encoder.width = result[2];
  return encoder;
}

}  // namespace stagepipe
