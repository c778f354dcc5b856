#include "coordinator/dispatch/scheduler.h"

#include <deque>
#include <random>

#include "tests/support.h"

namespace stagepipe {
namespace {

using testing::ElementsAre;

// Rings whose microbatches come back in order. By their numbers, some requests are bad, some fit
// only alone, and some crash the job.
class Simulation {
 public:
  explicit Simulation(unsigned seed) : random_(seed), max_batch_(seed % 2 == 0 ? 0 : 4) {
    attach();
  }

  void step() {
    now_ns_ += static_cast<std::int64_t>(random_() % 10);
    const auto draw = random_() % 100;
    if (draw < 42 && scheduler_.waiting() < 12) return submit();
    if (draw < 92) return finish_one();
    if (draw < 95 && !requests_.empty()) return cancel();
    if (draw < 96) return handle(Scheduler::Paused{});
    if (draw < 97) return handle(Scheduler::Tick{});
    restart(draw < 98);
  }

  void expect_all_answered() {
    restart(false);
    while (std::ranges::any_of(rings_, [](const auto& ring) { return !ring.empty(); }))
      finish_one();
    for (const Request& request : requests_) EXPECT_TRUE(request.is_answered);
  }

 private:
  struct Request {
    Scheduler::Traits traits;
    std::vector<int> collected;
    int crashes = 0;
    bool is_cancelled = false;
    bool is_answered = false;
  };
  struct Flight {
    Scheduler::Dispatch dispatch;
    bool had_company = false;
  };

  static bool is_bad(RequestId id) { return std::to_underlying(id) % 11 == 5; }
  static bool fits_only_alone(RequestId id) { return std::to_underlying(id) % 13 == 5; }
  static bool is_poison(RequestId id) { return std::to_underlying(id) % 47 == 9; }
  Request& operator[](RequestId id) { return requests_.at(std::to_underlying(id)); }

  void attach() {
    rings_.assign(1 + random_() % 3, {});
    handle(
        Scheduler::Attached{std::vector(rings_.size(), Scheduler::Ring{.depth = 2}), max_batch_});
  }

  void restart(bool crashed) {
    for (const auto& flight : rings_ | std::views::join) {
      for (const Scheduler::Piece& piece : flight.dispatch.pieces)
        (*this)[piece.request].crashes += crashed ? 1 : 0;
    }
    rings_.clear();
    handle(Scheduler::Detached{crashed});
    if (random_() % 20 == 0) handle(Scheduler::Refused{{ErrorKind::does_not_fit, "outage"}, false});
    attach();
  }

  void submit() {
    Scheduler::Traits traits{.priority = random_() % 3,
                             .deadline_ns = random_() % 8 == 0 ? now_ns_ + 60 : 0};
    if (max_batch_ > 0) traits.merge_key = random_() % 2 == 0 ? "a" : "b";
    if (max_batch_ > 0 && random_() % 4 == 0) traits.rows = 1 + random_() % 9;
    requests_.push_back({traits, std::vector<int>(traits.rows)});
    handle(Scheduler::Submitted{RequestId{requests_.size() - 1}, traits});
  }

  void cancel() {
    const RequestId id{requests_.size() - 1 - random_() % std::min(requests_.size(), 10UZ)};
    (*this)[id].is_cancelled = true;
    handle(Scheduler::Cancelled{id});
  }

  void finish_one() {
    std::deque<Flight>& ring = rings_[random_() % rings_.size()];
    if (ring.empty()) return;
    const Flight flight = ring.front();
    const auto holds = [&](auto is) {
      return std::ranges::any_of(flight.dispatch.pieces, is, &Scheduler::Piece::request);
    };
    if (holds(is_poison)) return restart(true);
    ring.pop_front();
    std::optional<Error> error;
    if (holds(fits_only_alone) && (flight.had_company || flight.dispatch.pieces.size() > 1))
      error = Error(ErrorKind::does_not_fit, "no room");
    if (holds(is_bad)) error = Error(ErrorKind::node_failed, "bad");
    handle(Scheduler::Finished{flight.dispatch.microbatch, error});
  }

  void handle(const Scheduler::Event& event) {
    for (const Scheduler::Action& action : scheduler_.handle(event, now_ns_))
      std::visit([&](const auto& each) { check(each); }, action);
  }

  void check(const Scheduler::Dispatch& dispatch) {
    EXPECT_TRUE(microbatches_.insert(dispatch.microbatch.to_string()).second);
    std::size_t rows = 0;
    for (const Scheduler::Piece& piece : dispatch.pieces) {
      rows += piece.rows;
      EXPECT_FALSE((*this)[piece.request].is_answered);
      EXPECT_EQ((*this)[piece.request].traits.merge_key,
                (*this)[dispatch.pieces.front().request].traits.merge_key);
    }
    EXPECT_LE(rows, std::max(max_batch_, 1UZ));
    rings_.at(dispatch.replica).push_back({dispatch});
    EXPECT_LE(rings_[dispatch.replica].size(), 6);
    const bool is_crowded = std::ranges::distance(rings_ | std::views::join) > 1;
    for (Flight& flight : rings_ | std::views::join)
      flight.had_company = flight.had_company || is_crowded;
  }

  void check(const Scheduler::Collect& collect) {
    for (std::size_t row = 0; row < collect.piece.rows; ++row)
      ++(*this)[collect.piece.request].collected.at(collect.piece.first_row + row);
  }

  void check(const Scheduler::Abandon& abandon) {
    for (const Flight& flight : rings_ | std::views::join) {
      if (flight.dispatch.microbatch != abandon.microbatch) continue;
      for (const Scheduler::Piece& piece : flight.dispatch.pieces)
        EXPECT_TRUE((*this)[piece.request].is_answered);
    }
  }

  void check(const Scheduler::Reply& reply) {
    Request& request = (*this)[reply.request];
    EXPECT_FALSE(std::exchange(request.is_answered, true)) << "answered twice";
    if (!reply.error) {
      EXPECT_THAT(request.collected, testing::Each(1));
      EXPECT_FALSE(is_bad(reply.request) || is_poison(reply.request));
      return;
    }
    const std::string_view why = reply.error->what();
    EXPECT_TRUE(why == "outage" || (why == "bad" && is_bad(reply.request)) ||
                (why.contains("left") && request.is_cancelled) ||
                (why.contains("timeout") && request.traits.deadline_ns != 0 &&
                 request.traits.deadline_ns <= now_ns_) ||
                (why.contains("crashed") && request.crashes >= 2))
        << why;
  }

  std::mt19937 random_;
  std::size_t max_batch_;
  Scheduler scheduler_;
  std::int64_t now_ns_ = 1;
  std::vector<std::deque<Flight>> rings_;
  std::vector<Request> requests_;
  std::set<std::string> microbatches_;
};

TEST(Scheduler, AnswersEachRequestOnceAndRightlyInAnyOrderOfEvents) {
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed);
    for (int event = 0; event < 400; ++event) simulation.step();
    simulation.expect_all_answered();
  }
}

class OneRing : public testing::Test {
 protected:
  using Rows =
      std::vector<std::pair<std::uint64_t, std::size_t>>;  // Each piece's request and rows.

  // Returns the microbatches that it starts.
  std::vector<Rows> handle(const Scheduler::Event& event) {
    std::vector<Rows> started;
    for (const Scheduler::Action& action : scheduler.handle(event, 1)) {
      if (const auto* reply = std::get_if<Scheduler::Reply>(&action);
          reply != nullptr && reply->error)
        failed.push_back(std::to_underlying(reply->request));
      const auto* dispatch = std::get_if<Scheduler::Dispatch>(&action);
      if (dispatch == nullptr) continue;
      ring.push_back(dispatch->microbatch);
      started.emplace_back();
      for (const Scheduler::Piece& piece : dispatch->pieces)
        started.back().emplace_back(std::to_underlying(piece.request), piece.rows);
    }
    return started;
  }

  std::vector<Rows> attach(std::size_t depth, std::size_t max_batch = 0) {
    return handle(Scheduler::Attached{{{depth}}, max_batch});
  }
  std::vector<Rows> submit(std::uint64_t id, const Scheduler::Traits& traits = {}) {
    return handle(Scheduler::Submitted{RequestId{id}, traits});
  }

  std::vector<Rows> finish() {
    const CorrelationId oldest = ring.front();
    ring.pop_front();
    return handle(Scheduler::Finished{oldest});
  }

  std::vector<Rows> crash() {
    ring.clear();
    handle(Scheduler::Detached{true});
    return attach(1);
  }

  Scheduler scheduler;
  std::deque<CorrelationId> ring;
  std::vector<std::uint64_t> failed;
};

TEST_F(OneRing, FillsTheWindowThenTheQueueAndUrgentOnesGoFirst) {
  attach(1);
  for (std::uint64_t id = 1; id <= 13; ++id) submit(id, {.priority = id == 9 ? 1U : 0U});
  EXPECT_EQ(ring.size(), 4);
  EXPECT_EQ(scheduler.waiting(), 9);
  EXPECT_THAT(finish(), ElementsAre(Rows{{9, 1}}));
  EXPECT_THAT(finish(), ElementsAre(Rows{{5, 1}}));
}

TEST_F(OneRing, NeverWaitsToFillABatchAndSpreadsWhatWaits) {
  attach(2, 32);
  for (std::uint64_t id = 1; id <= 3; ++id)
    EXPECT_THAT(submit(id, {.merge_key = "k"}), ElementsAre(Rows{{id, 1}}));
  for (std::uint64_t id = 4; id <= 10; ++id) submit(id, {.merge_key = "k"});
  EXPECT_THAT(finish(), ElementsAre(Rows{{4, 1}, {5, 1}, {6, 1}}));
}

TEST_F(OneRing, OneLargeRequestFillsThePipeline) {
  attach(2, 32);
  EXPECT_THAT(submit(1, {.rows = 32, .merge_key = "k"}),
              ElementsAre(Rows{{1, 8}}, Rows{{1, 8}}, Rows{{1, 8}}));
}

TEST_F(OneRing, OnlyARequestThatCrashesARankTwiceAloneFails) {
  attach(1);
  submit(1);
  submit(2);
  EXPECT_EQ(crash().size(), 2);
  EXPECT_THAT(crash(), ElementsAre(Rows{{1, 1}}));
  EXPECT_THAT(crash(), ElementsAre(Rows{{1, 1}}));
  EXPECT_THAT(finish(), ElementsAre(Rows{{2, 1}}));
  crash();
  EXPECT_THAT(failed, testing::IsEmpty());
  crash();
  EXPECT_THAT(failed, ElementsAre(2));
}

}  // namespace

TEST(Scheduler, WhatNeedsOneJobsCachesNeverEntersAnother) {
  Scheduler scheduler;
  const auto submit = [&](std::uint64_t id) {
    return scheduler.handle(Scheduler::Submitted{RequestId{id}, {.replica = 0, .epoch = 1}}, 0);
  };
  const auto is_lost = testing::Truly([](const Scheduler::Action& action) {
    const auto* reply = std::get_if<Scheduler::Reply>(&action);
    return reply != nullptr && reply->error && reply->error->kind() == ErrorKind::no_sequence;
  });
  const Scheduler::Attached attached{{Scheduler::Ring()}};
  std::ignore = scheduler.handle(attached, 0);
  EXPECT_TRUE(std::holds_alternative<Scheduler::Dispatch>(submit(1).at(0)));
  std::ignore = scheduler.handle(Scheduler::Detached{true}, 0);
  EXPECT_TRUE(submit(2).empty());
  EXPECT_THAT(scheduler.handle(attached, 0), ElementsAre(is_lost, is_lost));
  EXPECT_THAT(submit(3), ElementsAre(is_lost));
}

}  // namespace stagepipe
