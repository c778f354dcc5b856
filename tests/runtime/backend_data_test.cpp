// The models of the `onnx` Python package's backend test data, at every legal single cut, against
// plain ONNX Runtime. With STAGEPIPE_FULL set, all of them; otherwise every tenth.
#include <cstdlib>
#include <map>

#include "partitioner/planning/planning.h"
#include "runtime/program_runner.h"
#include "runtime/unsplit_model.h"
#include "store/files/input_files.h"
#include "tensor/compare.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;

// docs/models.md lists each case that is not compared.
bool is_random(const std::string& name) {
  return name.contains("test_bernoulli") ||
         (name.contains("test_training_dropout") && !name.contains("zero_ratio"));
}

std::vector<fs::path> find_cases() {
  std::vector<fs::path> cases;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(ONNX_TEST_DATA)) {
    if (entry.path().filename() == "model.onnx") cases.push_back(entry.path().parent_path());
  }
  std::ranges::sort(cases);
  return cases;
}

class BackendData : public testing::Test {
 protected:
  // Returns what became of the case, for the tally.
  std::string check(const fs::path& folder) {
    std::optional<UnsplitModel> unsplit;
    try {
      unsplit.emplace(folder / "model.onnx");
    } catch (const Error&) {
      return "plain ONNX Runtime does not run";
    }
    PlanChoices choices{.model = folder / "model.onnx"};
    const std::unique_ptr<SizedModel> model = open_model(choices);
    const Signature signature = Signature::of(model->graph, model->sizes);
    const NamedValues inputs =
        read_input_file({folder / "test_data_set_0"}, signature, *pool_, nullptr);
    if (folder.filename() == "test_loop13_seq") return "needs an empty sequence";
    NamedValues expected;
    try {
      expected = unsplit->run(inputs);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::Not(testing::ContainsRegex("data type|tensor type")));
      fmt::println("not run: {}: {}", folder.filename().string(), error.what());
      return "plain ONNX Runtime does not run";
    }
    if (is_random(folder.filename())) return "random";

    const Costs& costs = model->costs;
    for (Position cut = 0; cut < std::max<Position>(costs.nodes.size(), 1); ++cut) {
      if (!costs.cuts[cut].allowed) continue;
      SCOPED_TRACE(fmt::format("cut {}", cut));
      ValueMap values;
      values.extend(signature.bind_inputs(inputs, *pool_));
      for (const proto::Program& program :
           extract_programs(model->graph, {{0, cut}, {cut, costs.nodes.size()}})) {
        ProgramRunner(program, pool_, {}).run(values);
      }
      expect_same(signature.name_outputs(values.remove_all()), expected);
      cut_count += cut > 0 ? 1 : 0;
    }
    return "compared";
  }

  int cut_count = 0;

 private:
  static void expect_same(const NamedValues& actual, const NamedValues& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const auto same = compare(actual[i].value, expected[i].value);
      EXPECT_TRUE(same) << expected[i].name << ": " << same.error();
    }
  }

  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
};

TEST_F(BackendData, EveryCutGivesThePlainAnswer) {
  const std::vector<fs::path> cases = find_cases();
  const std::size_t step = std::getenv("STAGEPIPE_FULL") != nullptr ? 1 : 10;
  std::map<std::string, int> tally;
  for (std::size_t i = 0; i < cases.size(); i += step) {
    SCOPED_TRACE(cases[i].filename().string());
    try {
      ++tally[check(cases[i])];
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
  for (const auto& [outcome, count] : tally) fmt::println("{}: {}", outcome, count);
  fmt::println("cuts: {}", cut_count);
  EXPECT_GT(tally["compared"] * step, 1200);
}

}  // namespace
}  // namespace stagepipe
