#include "runtime/program_runner.h"

#include <list>

#include "graph/cut/extract.h"
#include "graph/input_shapes.h"
#include "graph/liveness.h"
#include "graph/passes/prepare.h"
#include "graph/signature.h"
#include "graph/sizes.h"
#include "runtime/unsplit_model.h"
#include "tensor/compare.h"
#include "tests/runtime/random_model.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

NamedValues input_of(std::int64_t rows) {
  std::vector<float> elements(rows * RandomModel::width);
  std::mt19937 random(rows);
  for (float& element : elements) element = std::uniform_real_distribution(-1.0F, 1.0F)(random);
  return {{"x", tensor(DataType::fp32, {rows, RandomModel::width}, elements)}};
}

struct Subject {
  explicit Subject(unsigned seed, int layers = 8)
      : path(folder.write("model.onnx", RandomModel(seed, layers).bytes())),
        graph(prepare_model(read_stored_model(path))),
        signature(Signature::of(graph, size_values(graph, choose_input_shapes(graph, {})))),
        unsplit(path) {}

  [[nodiscard]] Position end() const { return graph.nodes().size(); }

  std::list<ProgramRunner> open(const std::vector<SegmentBounds>& stages) {
    std::list<ProgramRunner> runners;
    for (const proto::Program& program : extract_programs(graph, stages)) {
      runners.emplace_back(program, pool, ProgramRunner::Options());
    }
    return runners;
  }

  void expect_the_unsplit_answer(std::list<ProgramRunner>& runners, std::int64_t rows) {
    ValueMap values;
    values.extend(signature.bind_inputs(input_of(rows), *pool));
    for (ProgramRunner& runner : runners) runner.run(values);
    EXPECT_EQ(values.size(), signature.outputs.size()) << "all else must have been released";
    const NamedValues actual = signature.name_outputs(values.remove_all());
    const NamedValues expected = unsplit.run(input_of(rows));
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const auto same = compare(actual[i].value, expected[i].value);
      EXPECT_TRUE(same) << expected[i].name << ": " << same.error();
    }
  }

  TemporaryFolder folder;
  std::filesystem::path path;
  Graph graph;
  Signature signature;
  UnsplitModel unsplit;
  std::shared_ptr<Pool> pool = std::make_shared<Pool>(Pool::Options{.poison = true});
};

TEST(ProgramRunner, EveryCutOfRandomGraphsMatchesTheWholeModel) {
  for (unsigned seed = 0; seed < 25; ++seed) {
    Subject subject(seed);
    for (Position cut = 0; cut <= subject.end(); ++cut) {
      SCOPED_TRACE(fmt::format("seed {}, cut {}", seed, cut));
      std::list<ProgramRunner> runners = subject.open({{0, cut}, {cut, subject.end()}});
      for (const std::int64_t rows : {3, 1, 7}) subject.expect_the_unsplit_answer(runners, rows);
    }
  }
}

TEST(ProgramRunner, RandomPlansOfRandomGraphsMatchTheWholeModel) {
  for (unsigned seed = 200; seed < 260; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Subject subject(seed, 16);
    std::vector<Position> bounds{0, subject.end()};
    for (auto count = 1 + random() % 7; count > 0; --count)
      bounds.push_back(random() % (subject.end() + 1));
    std::ranges::sort(bounds);
    std::vector<SegmentBounds> stages{{0}};
    for (const Position bound : bounds) {
      stages.back().push_back(bound);
      if (random() % 3 > 0) stages.push_back({bound});
    }
    std::list<ProgramRunner> runners = subject.open(stages);
    for (const std::int64_t rows : {1, 9}) subject.expect_the_unsplit_answer(runners, rows);
  }
}

TEST(ProgramRunner, OneNodeAStepMatchesTheWholeModel) {
  for (unsigned seed = 100; seed < 110; ++seed) {
    SCOPED_TRACE(seed);
    Subject subject(seed, 20);
    SegmentBounds bounds(subject.end() + 1);
    std::ranges::iota(bounds, 0);
    std::list<ProgramRunner> runners = subject.open({bounds});
    subject.expect_the_unsplit_answer(runners, 5);
  }
}

TEST(ProgramRunner, ReadsNoLargeWeightAndSendsNone) {
  Subject subject(3, 40);
  EXPECT_LT(subject.graph.model().proto.ByteSizeLong(),
            std::filesystem::file_size(subject.path) / 4);
  const Liveness liveness(subject.graph);
  for (Position cut = 0; cut <= subject.end(); ++cut) {
    for (const ValueId id : liveness.live_at(cut)) EXPECT_FALSE(subject.graph[id].is_fixed());
  }
}

TEST(ProgramRunner, ARunPastThePoolsLimitFailsAlone) {
  Subject subject(1);
  std::list<ProgramRunner> runners = subject.open({{0, subject.end()}});
  const std::size_t loaded_bytes = subject.pool->stats().in_use_bytes;
  subject.pool->configure({.limit_bytes = loaded_bytes + 1_MiB});
  ValueMap values;
  values.extend(subject.signature.bind_inputs(input_of(100'000), *subject.pool));
  EXPECT_THAT([&] { runners.front().run(values); }, fails_with(ErrorKind::does_not_fit, "node '"));
  values.remove_all();
  EXPECT_EQ(subject.pool->stats().in_use_bytes, loaded_bytes);
  subject.expect_the_unsplit_answer(runners, 4);
}

TEST(ProgramRunner, ThePoolServesLaterRunsWithoutNewMemory) {
  Subject subject(2);
  std::list<ProgramRunner> runners = subject.open({{0, subject.end()}});
  subject.expect_the_unsplit_answer(runners, 50);
  const Pool::Stats first = subject.pool->stats();
  subject.expect_the_unsplit_answer(runners, 50);
  EXPECT_EQ(subject.pool->stats().misses, first.misses);
  EXPECT_GT(subject.pool->stats().hits, first.hits);
}

TEST(ProgramRunner, RefusesAnotherFileAtTheModelsPath) {
  Subject subject(4);
  const std::vector<proto::Program> programs =
      extract_programs(subject.graph, {{0, subject.end()}});
  subject.folder.write("model.onnx", RandomModel(5, 8).bytes());
  EXPECT_THAT([&] { ProgramRunner(programs.front(), subject.pool, {}); },
              fails_with(ErrorKind::invalid, "model.onnx"));
}

TEST(Model, EveryTruncationAndManyCorruptionsAreErrorsOrModels) {
  TemporaryFolder folder;
  const std::string whole = RandomModel(6, 6).bytes();
  for (std::size_t size = 0; size < whole.size(); size += 7) {
    const auto path = folder.write("cut.onnx", whole.substr(0, size));
    EXPECT_THAT([&] { return prepare_model(read_stored_model(path)); },
                fails_with(ErrorKind::invalid, size == 0 ? "empty" : "truncated"))
        << size;
  }
  std::mt19937 random(0);
  int refused = 0;
  for (int round = 0; round < 600; ++round) {
    std::string damaged = whole;
    for (int i = 0; i < 4; ++i) damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      const Graph graph(prepare_model(read_stored_model(folder.write("damaged.onnx", damaged))));
      std::ignore = size_values(graph, choose_input_shapes(graph, {}));
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid);
      ++refused;
    }
  }
  EXPECT_GT(refused, 20);
}

}  // namespace
}  // namespace stagepipe
