#include <future>
#include <latch>

#include <onnx/defs/parser.h>

#include "base/clock.h"
#include "engine/parts.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

// All its logits are equal, so it takes the first token that is allowed.
std::string indifferent_decoder() {
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, R"(
    <ir_version: 8, opset_import: ["" : 17]>
    g (int64[batch, new] input_ids, float[batch, 1, past, 8] "past_key_values.0.key",
       float[batch, 1, past, 8] "past_key_values.0.value")
      => (float[batch, new, 8] logits, float[batch, 1, all, 8] "present.0.key",
          float[batch, 1, all, 8] "present.0.value")
    <float[1, 8] row = {0, 0, 0, 0, 0, 0, 0, 0}, int64[2] size = {8, 8}, int64[1] one = {1}> {
      table = Expand(row, size)
      logits = Gather(table, input_ids)
      entry = Unsqueeze(logits, one)
      "present.0.key" = Concat<axis = 2>("past_key_values.0.key", entry)
      "present.0.value" = Concat<axis = 2>("past_key_values.0.value", entry)
    })");
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return model.SerializeAsString();
}

// Allows 1, 2, 3 and so on. It computes for long over the first, and waits over the second.
class SlowFilter : public TokenFilter {
 public:
  std::latch is_waiting{1};
  std::latch may_go_on{1};
  std::int64_t fails_at = 0;

  void accept(std::int64_t token) override { next_ = token + 1; }

  std::string allowed() override {
    const std::int64_t end = thread_nanoseconds() + (next_ == 1 ? 10'000'000 : 0);
    while (thread_nanoseconds() < end) {
    }
    if (next_ == 2) {
      is_waiting.count_down();
      may_go_on.wait();
    }
    if (next_ == fails_at) throw Error(ErrorKind::invalid, "no way on");
    return {static_cast<char>(1U << static_cast<unsigned>(next_))};
  }

  [[nodiscard]] std::shared_ptr<TokenFilter> copy() const override { return nullptr; }

 private:
  std::int64_t next_ = 1;
};

TEST(SlowFilter, HoldsUpNoOtherGeneration) {
  TemporaryFolder folder;
  Engine engine(folder.write("m.onnx", indifferent_decoder()).string());
  for (const bool fails : {false, true}) {
    const auto filter = std::make_shared<SlowFilter>();
    filter->fails_at = fails ? 4 : 0;
    const Sampling greedy{.temperature = 0};
    std::future<Tokens> slow = std::async(std::launch::async, [&] {
      return engine.generate(
          {.tokens = {0}, .max_tokens = 6, .sampling = greedy, .filter = filter});
    });
    filter->is_waiting.wait();
    std::future<Tokens> other = std::async(std::launch::async, [&] {
      return engine.generate({.tokens = {0}, .max_tokens = 3, .sampling = greedy});
    });
    EXPECT_EQ(other.wait_for(std::chrono::seconds(60)), std::future_status::ready);
    filter->may_go_on.count_down();
    EXPECT_EQ(other.get(), Tokens(3, 0));
    if (fails)
      EXPECT_THAT([&] { return slow.get(); }, fails_with(ErrorKind::invalid, "no way on"));
    else
      EXPECT_THAT(slow.get(), testing::ElementsAre(1, 2, 3, 4, 5, 6));
  }
}

TEST(SlowFilter, IsNoLongerInUseWhenItsGenerationHasEnded) {
  TemporaryFolder folder;
  Engine engine(folder.write("m.onnx", indifferent_decoder()).string());
  const auto filter = std::make_shared<SlowFilter>();
  const std::stop_source cancel;
  std::future<Tokens> slow = std::async(std::launch::async, [&] {
    return engine.generate({.tokens = {0}, .filter = filter}, {.cancel = cancel.get_token()});
  });
  filter->is_waiting.wait();
  cancel.request_stop();
  while (engine.parts().pipeline.generation_counts().value_or(GenerationCounts()).running > 0)
    std::this_thread::yield();
  EXPECT_EQ(slow.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  filter->may_go_on.count_down();
  EXPECT_THAT([&] { return slow.get(); }, fails_with(ErrorKind::cancelled, ""));
}

}  // namespace
}  // namespace stagepipe
