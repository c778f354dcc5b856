// A plug-in with one operator. example.ClampNorm scales a tensor down to a length of `limit`.

#include <cmath>

#include <stagepipe/operator.h>

namespace {

std::vector<stagepipe::ValueType> infer(const stagepipe::Node& /*node*/,
                                        std::span<const stagepipe::ValueType> inputs) {
  if (inputs.size() != 1 || inputs[0].element != stagepipe::DataType::fp32)
    throw std::invalid_argument("ClampNorm takes one FP32 tensor");
  return {inputs[0]};
}

void compute(const stagepipe::Node& node, std::span<const stagepipe::Value> inputs,
             stagepipe::Results& results) {
  const std::span<const float> x = inputs[0].bytes.as<const float>();
  float squares = 0;
  for (const float element : x) squares += element * element;
  if (!std::isfinite(squares)) throw std::domain_error("the input is not finite");

  const float limit = node.attribute("limit", 1.0F);
  const float scale = squares > limit * limit ? limit / std::sqrt(squares) : 1;
  const std::span<float> y = results.allocate(0, inputs[0].shape).as<float>();
  for (std::size_t i = 0; i < x.size(); ++i) y[i] = x[i] * scale;
}

}  // namespace

void stagepipe_operators_v1(std::vector<stagepipe::Operator>& operators) {
  operators.push_back(
      {.domain = "example", .type = "ClampNorm", .opset = 1, .infer = infer, .compute = compute});
}
