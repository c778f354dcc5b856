#include "stagepipe/session.h"

#include <thread>

#include <onnx/defs/parser.h>

#include "tests/runtime/random_model.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

using testing::ElementsAre;

class SessionTest : public testing::Test {
 protected:
  Session open(const std::string& graph, const SessionOptions& options = {}) {
    const std::string text =
        R"(<ir_version: 9, opset_import: ["" : 17, "my" : 2], producer_name: "test", metadata_props: ["k": "v"]>)" +
        graph;
    onnx::ModelProto model;
    const auto status = onnx::OnnxParser::Parse(model, text.c_str());
    EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
    return Session(folder_.write(std::to_string(count_++), model.SerializeAsString()), options);
  }

  Session open_random(unsigned seed, const SessionOptions& options) {
    return Session(folder_.write(std::to_string(count_++), RandomModel(seed, 12).bytes()), options);
  }

 private:
  TemporaryFolder folder_;
  int count_ = 0;
};

NamedValues x_of(const std::vector<float>& elements) {
  return {{"x", tensor(DataType::fp32, {std::ssize(elements)}, elements)}};
}

std::vector<float> floats(const NamedValues& outputs) {
  return outputs.at(0).value.bytes.as<float>() | std::ranges::to<std::vector>();
}

// Adds `amount`, and the attribute `more`, to its first input.
Operator adder(std::string domain, std::string type, float amount, int opset = 1) {
  return {.domain = std::move(domain),
          .type = std::move(type),
          .opset = opset,
          .infer = [](const Node&,
                      std::span<const ValueType> inputs) { return std::vector{inputs[0]}; },
          .compute =
              [amount](const Node& node, std::span<const Value> inputs, Results& results) {
                std::ranges::transform(
                    inputs[0].bytes.as<const float>(),
                    results.allocate(0, inputs[0].shape).as<float>().begin(),
                    [&](float x) { return x + amount + node.attribute("more", 0.0F); });
              }};
}

TEST_F(SessionTest, DescribesTheFileAsStored) {
  const Session session = open(R"(g (float[n, ?, 2] x, float[2] w) => (float[] y, seq(float[]) s)
      <float[2] w = {1, 2}, int8[3] unused = {1, 2, 3}> {
        c = Constant <value = double[1] {4}> ()
        y = my.Unknown(x, w, c)
        s = SequenceConstruct(y)
      })");
  EXPECT_THAT(session.input_names(), ElementsAre("x"));
  EXPECT_THAT(session.output_names(), ElementsAre("y", "s"));
  EXPECT_EQ(session.input_info()[0].type.format_dimensions(), "[n, ?, 2]");
  EXPECT_EQ(session.output_info()[1].type.kind, ValueType::Kind::sequence);
  EXPECT_EQ(session.metadata().producer, "test");
  EXPECT_EQ(session.metadata().opsets.at("my"), 2);
  EXPECT_EQ(session.metadata().properties.at("k"), "v");
  EXPECT_EQ(session.model_info().node_count, 3);
  EXPECT_EQ(session.model_info().parameter_count, 6);
  EXPECT_EQ(session.model_info().weight_bytes, 8 + 3 + 8);
  EXPECT_EQ(session.model_info().op_histogram.at("my.Unknown"), 1);
  EXPECT_THAT(session.weights().at("unused").bytes,
              ElementsAre(std::byte{1}, std::byte{2}, std::byte{3}));
  EXPECT_FALSE(session.estimated_memory_bytes());
  EXPECT_THAT(session.export_dot(), testing::HasSubstr("Unknown"));
}

TEST_F(SessionTest, LargeWeightsAreViewsThatOutliveIt) {
  onnx::ModelProto stored;
  ASSERT_TRUE(stored.ParseFromString(RandomModel(1, 12).bytes()));
  const std::map<std::string, Weight> weights = open_random(1, {}).weights();
  int large = 0;
  for (const onnx::TensorProto& tensor : stored.graph().initializer()) {
    const std::string bytes =
        tensor.has_raw_data()
            ? tensor.raw_data()
            : std::string(reinterpret_cast<const char*>(tensor.float_data().data()),
                          tensor.float_data_size() * sizeof(float));
    if (bytes.size() <= 1024) continue;
    ++large;
    EXPECT_TRUE(
        std::ranges::equal(weights.at(tensor.name()).bytes, std::as_bytes(std::span(bytes))));
  }
  EXPECT_GT(large, 0);
}

TEST_F(SessionTest, TheEstimateIsTheMeasuredPeak) {
  int complete = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Session session = open_random(seed, {.one_node_per_step = true});
    const auto estimate =
        session.estimated_memory_bytes({.dimensions = {{"rows", 5}}}).value_or(MemoryEstimate());
    std::ignore = session.run({{"x", make_value(DataType::fp32, {5, RandomModel::width})}});
    if (!estimate.is_complete()) continue;
    ++complete;
    EXPECT_EQ(estimate.bytes, session.peak_value_bytes()) << "seed " << seed;
  }
  EXPECT_GE(complete, 20);
}

TEST_F(SessionTest, TellsACompleteEstimateFromAPartialOneAndNone) {
  const Session session =
      open("g (float[n] x) => (int64[1, ?] y) { a = Relu(x)\n y = NonZero(a) }");
  EXPECT_FALSE(session.estimated_memory_bytes());
  const auto partial =
      session.estimated_memory_bytes({.dimensions = {{"n", 10}}}).value_or(MemoryEstimate());
  EXPECT_EQ(partial.bytes, 80);
  EXPECT_THAT(partial.unsized_values, ElementsAre("y"));
  EXPECT_THAT([&] { std::ignore = session.estimated_memory_bytes({.dimensions = {{"m", 1}}}); },
              fails_with(ErrorKind::invalid, "'n'"));
}

TEST_F(SessionTest, ProfilesAndCountsOnlyIfAsked) {
  const std::string graph = "g (float[n] x) => (float[n] y) { a = Relu(x)\n y = Neg(a) }";
  Session session = open(graph, {.profiling = true});
  for (int i = 0; i < 3; ++i) std::ignore = session.run(x_of({1, 2}));
  const auto nodes = session.profiling_results().value_or(std::vector<NodeProfile>());
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[1].op_type, "Neg");
  EXPECT_EQ(nodes[1].runs, 3);
  EXPECT_GT(nodes[1].duration.count(), 0);
  EXPECT_THAT(nodes[1].output_shapes, ElementsAre(Shape{2}));
  EXPECT_GT(session.pool_stats().value_or(PoolStats()).hits, 0);

  Session plain = open(graph, {.use_pool = false});
  EXPECT_THAT(floats(plain.run(x_of({1, -2}))), ElementsAre(-1, 0));
  EXPECT_FALSE(plain.profiling_results());
  EXPECT_FALSE(plain.pool_stats());
}

TEST_F(SessionTest, SeveralThreadsMayCallIt) {
  Session session = open("g (float[n] x) => (float[n] y) { y = Neg(x) }", {.profiling = true});
  std::vector<std::jthread> threads;
  for (const float x : {1.0F, 2.0F, 3.0F}) {
    threads.emplace_back([&session, x] {
      for (int round = 0; round < 10; ++round) {
        EXPECT_THAT(floats(session.run(x_of({x}))), ElementsAre(-x));
        if (round == 5) session.register_op(adder("my", std::to_string(x), x));
        EXPECT_TRUE(session.pool_stats() && session.profiling_results());
      }
    });
  }
}

TEST_F(SessionTest, AnAddedOperatorIsChosenByOpsetAndWorksInSubgraphs) {
  Session session = open(R"(g (float[n] x) => (float[n] y) {
      a = my.Plus <more = 0.5> (x, , x)
      total = ReduceSum <keepdims = 0> (x)
      go = Cast <to = 9> (total)
      y = If(go) <then_branch = t () => (float[n] b) { b = my.Plus(a) }, else_branch = e () => (float[n] c) { c = Neg(a) }>
    })");
  EXPECT_THAT([&] { std::ignore = session.run(x_of({1})); },
              fails_with(ErrorKind::invalid, "Plus"));
  for (const int opset : {1, 2, 3})
    session.register_op(adder("my", "Plus", static_cast<float>(10 * opset), opset));
  EXPECT_THAT(floats(session.run(x_of({1, 2}))), ElementsAre(41.5, 42.5));
}

TEST_F(SessionTest, NeitherFusionNorFoldingBypassesAReplacement) {
  Session session = open(R"(g (float[n] x) => (float[n] y) <float[1] w = {-3}> {
      folded = Relu(w)
      a = Add(x, folded)
      b = Relu(a)
      y = Clip(b)
    })");
  EXPECT_THAT(floats(session.run(x_of({-1, 1}))), ElementsAre(0, 1));
  session.register_op(adder("", "Relu", 1));
  EXPECT_THAT(floats(session.run(x_of({-1, 1}))), ElementsAre(-2, 0));
}

TEST_F(SessionTest, AnOperatorMayLeaveItsRankOpenAndGiveStrings) {
  Session session = open(
      "g (float[n] x) => (string[] y) { a = my.Words(x)\n b = my.Same(a)\n y = Concat <axis = 1> "
      "(b, b) }");
  session.register_op(
      {.domain = "my",
       .type = "Words",
       .infer =
           [](const Node&, std::span<const ValueType>) {
             return std::vector<ValueType>{{.element = DataType::string}};
           },
       .compute = [](const Node&, std::span<const Value>,
                     Results& results) { results.set(0, make_strings({1, 1}, {"a"})); }});
  session.register_op(
      {.domain = "my",
       .type = "Same",
       .infer = [](const Node&,
                   std::span<const ValueType> inputs) { return std::vector{inputs[0]}; },
       .compute = [](const Node&, std::span<const Value> inputs,
                     Results& results) { results.set(0, inputs[0]); }});
  EXPECT_THAT(strings_of(session.run(x_of({1})).at(0).value), ElementsAre("a", "a"));
}

TEST_F(SessionTest, AFaultyOperatorFailsOnlyItsRun) {
  Session session = open("g (float[n] x) => (float[n] y) { y = my.Plus(x) }");
  Operator faulty = adder("my", "Plus", 1);
  faulty.compute = [good = faulty.compute](const Node& node, std::span<const Value> inputs,
                                           Results& results) {
    const std::int64_t size = inputs[0].shape[0];
    if (size == 2) throw std::runtime_error("no pairs");
    if (size == 3) std::ignore = results.allocate(0, {9});
    if (size == 4) return;
    good(node, inputs, results);
  };
  session.register_op(faulty);
  EXPECT_THAT([&] { std::ignore = session.run(x_of({1, 2})); },
              fails_with(ErrorKind::node_failed, "(Plus) failed: no pairs"));
  EXPECT_THAT([&] { std::ignore = session.run(x_of({1, 2, 3})); },
              fails_with(ErrorKind::node_failed, "infer said [3]"));
  EXPECT_THAT([&] { std::ignore = session.run(x_of({1, 2, 3, 4})); },
              fails_with(ErrorKind::node_failed, "did not give output 0"));
  EXPECT_THAT(floats(session.run(x_of({1}))), ElementsAre(2));
}

}  // namespace

}  // namespace stagepipe
