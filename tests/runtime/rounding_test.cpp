// With STAGEPIPE_FULL set, 5,000 generated graphs; otherwise the first 100.

#include <onnx/defs/printer.h>

#include "graph/cut/extract.h"
#include "partitioner/planning/sized_model.h"
#include "runtime/program_runner.h"
#include "runtime/unsplit_model.h"
#include "tensor/compare.h"
#include "tests/runtime/rounding_model.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

NamedValues images_of(unsigned seed) {
  constexpr std::int64_t count = 32;
  std::vector<float> elements(count * 64);
  std::mt19937 random(seed);
  for (float& element : elements) element = std::uniform_real_distribution(-1.0F, 1.0F)(random);
  return {{"x", tensor(DataType::fp32, {count, 4, 4, 4}, elements)}};
}

// Returns how many cuts the planner allows.
int expect_every_cut_to_agree(const std::filesystem::path& path, const NamedValues& inputs) {
  const auto pool = std::make_shared<Pool>();
  const NamedValues expected = UnsplitModel(path).run(inputs);
  PlanChoices choices{.model = path};
  const std::unique_ptr<SizedModel> model = open_model(choices);
  const Signature signature = model->signature();
  const Position end = model->graph.nodes().size();
  int cuts = 0;
  for (Position cut = 0; cut < end; ++cut) {
    if (!model->costs.cuts[cut].allowed) continue;
    cuts += cut > 0 ? 1 : 0;
    ValueMap values;
    values.extend(signature.bind_inputs(inputs, *pool));
    for (const proto::Program& program : extract_programs(model->graph, {{0, cut}, {cut, end}}))
      ProgramRunner(program, pool, {}).run(values);
    const NamedValues actual = signature.name_outputs(values.remove_all());
    for (const auto& [got, wanted] : std::views::zip(actual, expected)) {
      const auto same = compare(got.value, wanted.value);
      if (same) continue;
      ADD_FAILURE() << "cut before " << model->graph.nodes()[cut].proto->output(0) << ": "
                    << wanted.name << ": " << same.error() << "\n"
                    << model->graph.model().proto.graph().node();
      return cuts;
    }
  }
  return cuts;
}

TEST(Rounding, EveryCutThatThePlannerAllowsKeepsTheAnswer) {
  const unsigned count = std::getenv("STAGEPIPE_FULL") != nullptr ? 5000 : 100;
  TemporaryFolder folder;
  std::array<unsigned, RoundingModel::kind_count> cuts{};
  for (unsigned seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const unsigned kind = seed % RoundingModel::kind_count;
    const auto path = folder.write(
        "model.onnx", RoundingModel(seed, static_cast<RoundingModel::Kind>(kind)).bytes());
    try {
      cuts.at(kind) += expect_every_cut_to_agree(path, images_of(seed));
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
  fmt::println("cuts, by kind of graph: {}", cuts);
  // Allowing none would pass too.
  EXPECT_THAT(cuts, testing::Each(testing::Gt(2 * count / RoundingModel::kind_count)));
}

}  // namespace
}  // namespace stagepipe
