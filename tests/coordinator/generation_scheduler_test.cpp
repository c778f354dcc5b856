#include "coordinator/generation/generation_scheduler.h"

#include <deque>
#include <numeric>
#include <random>

#include "tests/support.h"

namespace stagepipe {
namespace {

using Step = GenerationScheduler::Microbatch;

// A ring that keeps each sequence's tokens, and answers with a hash of them all.
class GenerationSimulation {
 public:
  explicit GenerationSimulation(unsigned seed)
      : random_(seed),
        can_pad_(seed % 2 == 0),
        scheduler_({3, 100, 40, 2, 12, can_pad_, false, can_pad_}) {
    handle(GenerationScheduler::Reshaped{{2}});
  }

  void step() {
    const auto draw = random_() % 100;
    if (draw < 8) return begin();
    if (draw < 9)
      return handle(GenerationScheduler::Left{GenerationId{random_() % (clients_.size() + 1)}});
    if (draw < 10) caches_.clear();  // The ranks were started again.
    run_one();
  }

  void expect_all_ended() {
    while (!ring_.empty()) run_one();
    for (const Client& client : clients_) EXPECT_TRUE(client.has_ended);
    EXPECT_THAT(caches_, testing::IsEmpty());
  }

 private:
  struct Client {
    Tokens tokens;
    std::size_t final_size = 0;
    bool has_ended = false;
  };

  static std::int64_t next_after(const Tokens& tokens) {
    return std::accumulate(
        tokens.begin(), tokens.end(), std::int64_t{0},
        [](std::int64_t hash, std::int64_t token) { return (hash * 31 + token + 1) % 1009; });
  }

  void begin() {
    Prompt prompt{Tokens(1 + random_() % 30, std::ssize(clients_)), 1 + random_() % 20};
    clients_.push_back({prompt.tokens, std::min(prompt.tokens.size() + prompt.max_tokens, 40UZ)});
    handle(GenerationScheduler::Began{GenerationId{clients_.size() - 1}, prompt});
  }

  void run_one() {
    if (ring_.empty()) return;
    const GenerationScheduler::Action next = ring_.front();
    ring_.pop_front();
    if (const auto* release = std::get_if<GenerationScheduler::Release>(&next))
      return void(caches_.erase(release->id));
    const Step& step = std::get<Step>(next);
    Tokens picked;
    for (const GenerationScheduler::Row& row : step.rows) {
      Tokens& cache = caches_[row.id];
      if (row.past_length == 0) cache.clear();
      if (cache.size() != row.past_length)
        return handle(GenerationScheduler::Stepped{
            step.number, std::unexpected(Error(ErrorKind::no_sequence, "lost"))});
      EXPECT_TRUE(can_pad_ || row.past_length == step.rows.front().past_length);
      EXPECT_TRUE(step.rows.size() == 1 || step.width() == 1 || (can_pad_ && row.past_length == 0));
      EXPECT_EQ(row.past_length == 0, step.rows.front().past_length == 0);
      cache.append_range(row.tokens);
      picked.push_back(next_after(cache));
    }
    EXPECT_LE(caches_.size(), 3);
    EXPECT_LE(step.rows.size(), 2);
    EXPECT_LE(step.rows.size() * step.width(), 12);
    handle(GenerationScheduler::Stepped{step.number, picked});
  }

  void handle(GenerationScheduler::Event event) {
    for (const GenerationScheduler::Action& action : scheduler_.handle(std::move(event))) {
      if (const auto* emit = std::get_if<GenerationScheduler::Emit>(&action)) {
        Client& client = clients_.at(std::to_underlying(emit->id));
        EXPECT_FALSE(client.has_ended);
        EXPECT_EQ(emit->token, next_after(client.tokens));
        client.tokens.push_back(emit->token);
        client.has_ended = emit->finish != GenerationScheduler::Finish::not_yet;
        EXPECT_EQ(client.has_ended, client.tokens.size() == client.final_size);
      } else if (const auto* failure = std::get_if<GenerationScheduler::Fail>(&action)) {
        EXPECT_STREQ(failure->error.what(), "the client has left");
        EXPECT_FALSE(std::exchange(clients_.at(std::to_underlying(failure->id)).has_ended, true));
      } else {
        ring_.push_back(action);
      }
    }
  }

  std::mt19937 random_;
  bool can_pad_;
  GenerationScheduler scheduler_;
  std::deque<GenerationScheduler::Action> ring_;
  std::map<GenerationId, Tokens> caches_;
  std::vector<Client> clients_;
};

TEST(GenerationScheduler, EachGenerationGetsItsOwnTokensInAnyOrderOfEvents) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    GenerationSimulation simulation(seed);
    for (int event = 0; event < 400; ++event) simulation.step();
    simulation.expect_all_ended();
  }
}

TEST(GenerationScheduler, ShortPromptsGoSeveralAtOnceAndLongOnesAChunkAStage) {
  for (const auto& [length, expected] : {std::pair(10, 8), std::pair(32, 4), std::pair(500, 2)}) {
    GenerationScheduler scheduler(
        {.max_sequences = 16, .max_waiting = 16, .max_context = 1024, .chunk_tokens = 64});
    std::size_t sent = scheduler.handle(GenerationScheduler::Reshaped{{2}}).size();
    for (std::uint64_t id = 0; id < 16; ++id)
      sent +=
          scheduler.handle(GenerationScheduler::Began{GenerationId{id}, {Tokens(length)}}).size();
    EXPECT_EQ(sent, expected);
  }
}

class SharedPrompts : public testing::Test {
 protected:
  SharedPrompts() { std::ignore = scheduler_.handle(GenerationScheduler::Reshaped{{2}}); }

  // How many rows each of the steps that follow has.
  std::vector<std::size_t> handle(GenerationScheduler::Event event) {
    std::vector<std::size_t> row_counts;
    for (const GenerationScheduler::Action& action : scheduler_.handle(std::move(event))) {
      row_counts.push_back(std::get<Step>(action).rows.size());
      last_step_ = std::get<Step>(action).number;
    }
    return row_counts;
  }

  std::vector<std::size_t> begin(const std::vector<std::size_t>& lengths) {
    std::vector<std::size_t> row_counts;
    for (const std::size_t length : lengths)
      row_counts.append_range(
          handle(GenerationScheduler::Began{GenerationId{begun_++}, {Tokens(length)}}));
    return row_counts;
  }

  std::vector<std::size_t> fail_last_step() {
    return handle(GenerationScheduler::Stepped{
        last_step_, std::unexpected(Error(ErrorKind::node_failed, "bad"))});
  }

 private:
  GenerationScheduler scheduler_{{.max_sequences = 16,
                                  .max_waiting = 16,
                                  .max_context = 1024,
                                  .max_rows = 8,
                                  .chunk_tokens = 64,
                                  .can_pad_prompts = true}};
  std::uint64_t begun_ = 0;
  std::uint64_t last_step_ = 0;
};

TEST_F(SharedPrompts, WaitToFillAChunkOnceEveryStageHasWork) {
  EXPECT_THAT(begin({9, 12, 9, 12, 9, 12}), testing::ElementsAre(1, 1));
  EXPECT_THAT(begin({9}), testing::ElementsAre(5));
}

TEST_F(SharedPrompts, GoAsSoonAsTheyHaveTheMostRows) {
  EXPECT_THAT(begin(std::vector<std::size_t>(10, 2)), testing::ElementsAre(1, 1, 8));
}

TEST_F(SharedPrompts, RunAloneAfterTheyFailedTogether) {
  EXPECT_THAT(begin({9, 9, 30, 30}), testing::ElementsAre(1, 1, 2));
  EXPECT_THAT(fail_last_step(), testing::ElementsAre(1, 1));
}

}  // namespace

}  // namespace stagepipe
