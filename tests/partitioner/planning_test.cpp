#include "partitioner/planning/planning.h"

#include <fstream>

#include <onnx/defs/parser.h>

#include "tests/support.h"

namespace stagepipe {
namespace {

// One matrix of 32 MiB between two small nodes. Two ranks are clearly better off with it split.
std::unique_ptr<SizedModel> one_large_product(const std::filesystem::path& path,
                                              PlanChoices& choices) {
  onnx::ModelProto model;
  EXPECT_TRUE(onnx::OnnxParser::Parse(model, R"(<ir_version: 9, opset_import: ["" : 17]>
      g (float[64, 2048] x) => (float[64, 4096] y) { a = Abs(x) m = MatMul(a, w) y = Neg(m) })")
                  .IsOK());
  onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
  weight.set_name("w");
  weight.set_data_type(onnx::TensorProto::FLOAT);
  weight.add_dims(2048);
  weight.add_dims(4096);
  weight.mutable_raw_data()->resize(32_MiB);
  std::ofstream(path, std::ios::binary) << model.SerializeAsString();
  choices.model = path;
  return open_model(choices);
}

TEST(Planning, MeasuredTimesAreNotGivenUpForAModelledSplit) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.onnx";
  const std::vector<Resources> ranks(2, {.budget_bytes = 1_GiB});
  PlanChoices choices;
  std::unique_ptr<SizedModel> modelled = one_large_product(path, choices);
  EXPECT_GT(plan_model(modelled, ranks, choices).plan.split_weight_bytes(), 0);

  std::unique_ptr<SizedModel> measured = one_large_product(path, choices);
  measured->measured.add_ranks();
  for (const std::uint64_t milliseconds : {500, 400, 100})
    measured->measured.add_node_nanoseconds(milliseconds * 1'000'000);
  const proto::Plan plan = plan_model(measured, ranks, choices).plan;
  EXPECT_TRUE(measured->is_calibrated());
  EXPECT_EQ(plan.stages(0).node_count(), 1);
  EXPECT_NEAR(plan.stages(0).estimated_seconds(), 0.5, 0.01);
}

}  // namespace
}  // namespace stagepipe
