#include "backend/device/attention_trial.h"

#include <cmath>
#include <numeric>
#include <random>

#include "backend/device/device_nodes.h"
#include "backend/ort/tensors.h"
#include "model/node_writer.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

constexpr std::int64_t trial_tokens = 41;
constexpr std::array trial_inputs{"rows", "ends", "pasts", "table", "bounds", "keys", "values"};

float usual_scale(const proto::DeviceAttention& form) {
  return 1 / std::sqrt(static_cast<float>(form.size()));
}

}  // namespace

AttentionTrial::AttentionTrial(proto::DeviceAttention form)
    : form_(std::move(form)),
      width_(std::size_t{form_.heads() + 2 * form_.cache_heads()} * form_.size()),
      rows_(trial_tokens * width_) {
  form_.add_caches("keys");
  form_.add_caches("values");
  std::minstd_rand random(form_.size());
  for (float& number : rows_) number = static_cast<float>(random() % 33) / 8 - 2;
}

std::string AttentionTrial::model() const {
  onnx::ModelProto model;
  model.set_ir_version(9);
  model.add_opset_import()->set_version(17);
  import_domain(model, "com.microsoft");
  onnx::GraphProto& graph = *model.mutable_graph();
  for (const std::string_view name : std::span(trial_inputs).first(5)) {
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    ValueType type{DataType::int32, std::vector<Dimension>(name == "table" ? 2 : 1)};
    if (name == "rows") type = {DataType::fp32, {{{}, {static_cast<std::int64_t>(width_)}}}};
    *input.mutable_type() = to_onnx(type);
  }
  NodeWriter writer(graph, *graph.mutable_node(), "trial ");
  const DeviceAttentionInputs inputs{
      writer.cast("rows", DataType::fp16), "", "", "ends", "pasts", "table", "", "bounds"};
  *graph.add_node() = make_device_attention(form_, usual_scale(form_), inputs, "mixed", graph);
  writer.cast("mixed", DataType::fp32);
  writer.last().set_output(0, "result");
  graph.add_output()->set_name("result");
  return model.SerializeAsString();
}

std::vector<float> AttentionTrial::expected(std::size_t token, std::size_t head) const {
  const std::size_t size = form_.size();
  const auto part = [&](std::size_t row, std::size_t index) {
    return std::span(rows_).subspan(row * width_ + index * size, size);
  };
  const std::size_t key = form_.heads() + head / (form_.heads() / form_.cache_heads());
  const std::size_t seen =
      form_.window() > 0 ? std::min<std::size_t>(form_.window(), token + 1) : token + 1;
  std::vector<float> sum(size);
  float total = 0;
  for (std::size_t row = token + 1 - seen; row <= token; ++row) {
    const std::span<const float> query = part(token, head);
    const float weight =
        std::exp(usual_scale(form_) *
                 std::inner_product(query.begin(), query.end(), part(row, key).begin(), 0.0F));
    total += weight;
    for (std::size_t i = 0; i < size; ++i)
      sum[i] += weight * part(row, key + form_.cache_heads())[i];
  }
  for (float& number : sum) number /= total;
  return sum;
}

std::string AttentionTrial::run(Ort::Session& session, Ort::Value keys, Ort::Value values) const {
  constexpr float tolerance = 0.02F;  // Rounding to 16 bits explains a quarter of it.
  std::vector<Ort::Value> inputs(5);
  inputs.push_back(std::move(keys));
  inputs.push_back(std::move(values));
  for (const auto& [past, end] :
       {std::pair{0L, trial_tokens - 1}, {trial_tokens - 1, trial_tokens}}) {
    const Value rows = make_value(DataType::fp32, {end - past, static_cast<std::int64_t>(width_)});
    std::ranges::copy(std::span(rows_).subspan(past * width_, (end - past) * width_),
                      rows.bytes.as<float>().begin());
    const std::array given{rows, from_integers(DataType::int32, {2}, std::array{0L, end - past}),
                           from_integers(DataType::int32, {1}, std::array{past}),
                           from_integers(DataType::int32, {1, blocks}, std::array{2L, 0L, 1L}),
                           from_integers(DataType::int32, {2}, std::array{end - past, end})};
    std::ranges::transform(given, inputs.begin(), to_ort);
    const char* name = "result";
    const std::vector<Ort::Value> results =
        session.Run(Ort::RunOptions(), trial_inputs.data(), inputs.data(), inputs.size(), &name, 1);
    const auto* found = results.front().GetTensorData<float>();
    for (std::int64_t token = past; token < end; ++token) {
      for (std::size_t head = 0; head < form_.heads(); ++head) {
        for (const float wanted : expected(token, head)) {
          if (const float got = *found++; !(std::abs(got - wanted) <= tolerance))
            return fmt::format("token {} gets {:.3f}, not {:.3f}", token, got, wanted);
        }
      }
    }
  }
  return "";
}

}  // namespace stagepipe
