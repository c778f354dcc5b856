#include "stagepipe/engine.h"

#include <csignal>
#include <future>

#include "base/queue.h"
#include "engine/parts.h"
#include "tests/runtime/random_model.h"
#include "tests/support.h"

namespace stagepipe {
namespace {

class EngineTest : public testing::Test {
 protected:
  using Outputs = std::expected<NamedValues, Error>;

  static NamedValues inputs() {
    return {{"x", make_value(DataType::fp32, {1, RandomModel::width})}};
  }

  std::future<Outputs> send(Call call = {}) {
    std::promise<Outputs> promise;
    std::future<Outputs> future = promise.get_future();
    engine_.infer(inputs(), std::move(call),
                  [promise = std::move(promise)](Outputs outputs) mutable {
                    promise.set_value(std::move(outputs));
                  });
    return future;
  }

  static std::optional<ErrorKind> failure_of(std::future<Outputs> future) {
    const Outputs outputs = future.get();
    return outputs ? std::nullopt : std::optional(outputs.error().kind());
  }

  TemporaryFolder folder_;
  Engine engine_{folder_.write("m.onnx", RandomModel(1, 6).bytes()).string(),
                 {{"ranks", "2"}, {"max-queued-requests", "24"}}};
  std::vector<std::future<Outputs>> kept_;
};

TEST_F(EngineTest, EachWayToBeTurnedAwayHasItsKind) {
  const auto last_rank =
      static_cast<pid_t>(engine_.parts().pipeline.ranks()->report().ranks(1).pid());
  kill(last_rank, SIGSTOP);
  while (engine_.status().waiting == 0) kept_.push_back(send());
  EXPECT_EQ(failure_of(send({.timeout_microseconds = 1000})), ErrorKind::late);

  const std::stop_source cancel;
  std::future<Outputs> cancelled = send({.cancel = cancel.get_token()});
  cancel.request_stop();
  EXPECT_EQ(failure_of(std::move(cancelled)), ErrorKind::cancelled);

  while (engine_.status().waiting < 24) kept_.push_back(send());
  EXPECT_EQ(failure_of(send()), ErrorKind::overloaded);
  kill(last_rank, SIGCONT);

  for (std::future<Outputs>& each : kept_) EXPECT_EQ(failure_of(std::move(each)), std::nullopt);
  engine_.drain();
  EXPECT_EQ(failure_of(send()), ErrorKind::draining);
  EXPECT_EQ(engine_.status().state, EngineState::stopping);
  EXPECT_EQ(engine_.statistics().success.total.count, kept_.size());
  EXPECT_EQ(engine_.statistics().fail.count, 4);
}

TEST_F(EngineTest, RepliesRunOnTheCallersExecutorAndHoldUpNoOther) {
  Queue<std::move_only_function<void()>> tasks;
  const std::future<Outputs> mine =
      send({.executor = [&](auto task) { tasks.push(std::move(task)); }});
  auto task = tasks.pop();
  EXPECT_EQ(engine_.infer(inputs()).size(), engine_.output_info().size());
  EXPECT_EQ(mine.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  if (task) (*task)();
  EXPECT_EQ(mine.wait_for(std::chrono::seconds(0)), std::future_status::ready);

  EXPECT_THAT([&] { return engine_.infer({}); }, fails_with(ErrorKind::invalid, "'x'"));
  EXPECT_THAT([&] { return engine_.generate({.tokens = {1}}); },
              fails_with(ErrorKind::invalid, "not a decoder"));
}

TEST(EngineOptions, AreCheckedAsOnTheCommandLine) {
  EXPECT_THAT([] { Engine("m.onnx", {{"rank", "2"}}); }, fails_with(ErrorKind::invalid, "'rank'"));
  EXPECT_THAT([] { Engine("m.onnx", {{"ranks", "0"}}); },
              fails_with(ErrorKind::invalid, "--ranks"));
}

}  // namespace
}  // namespace stagepipe
