#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/queue.h"
#include "link/credit.h"
#include "link/frame.h"
#include "link/group.h"
#include "proto/control.pb.h"
#include "runtime/program_runner.h"
#include "runtime/state/state_store.h"
#include "worker/drafter.h"
#include "worker/run_guard.h"
#include "worker/weights/weight_supply.h"

namespace stagepipe {

// A rank's compute thread: it loads the stage, then turns each frame that comes in into one that
// goes out, in order.
class Stage {
 public:
  using OnLoaded = std::function<void(std::optional<Error>)>;

  // These run on the stage's thread.
  struct Listener {
    std::function<void(bool)> on_computing;  // As each microbatch starts and ends.
    // That microbatch goes no further, and no other is started.
    std::function<void(const DeviceLost&, const CorrelationId&)> on_device_lost;
  };

  Stage(std::uint32_t rank, std::shared_ptr<Pool> pool, Listener listener);
  ~Stage() { stop(); }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  // Each may be null.
  struct Neighbours {
    Link* next = nullptr;      // Without it, finished frames go nowhere.
    Link* previous = nullptr;  // It gets an empty message for each frame that is taken up.
    Group* group = nullptr;
  };

  // Call it once. `weights` and the neighbours must live until `stop`. `on_loaded` runs on the
  // stage's thread.
  void start(proto::Load load, WeightSupply& weights, const Neighbours& neighbours,
             OnLoaded on_loaded);

  // These two are thread-safe.
  void push(Message frame);
  void note_taken_by_next() { --backlog_; }

  // A finished frame waits for this, and no other microbatch is started meanwhile.
  [[nodiscard]] Credit& send_credit() const { return *send_credit_; }
  [[nodiscard]] RunGuard& guard() { return guard_; }

  // Abandons whatever is loading, running or waiting, and waits for the thread.
  void stop();

  // For the thread that calls `start`.
  [[nodiscard]] std::vector<ProgramRunner::SegmentProfile> profile() const;
  void fill_in(proto::RankReport& report) const;

 private:
  struct Arrival {
    Message frame;
    std::int64_t nanoseconds = 0;
  };

  void load_runner(proto::Load load, WeightSupply& weights, const std::stop_token& stop);
  void serve(const std::stop_token& stop);
  [[nodiscard]] bool pass_on(Message result, const std::stop_token& stop);
  void work_on(Frame& frame);
  [[nodiscard]] Frame open_frame(Arrival arrival) const;
  void run_within_budget(Frame& frame);
  void run_stretch(proto::FrameMetadata& metadata);
  void keep_only(ValueId id, const std::function<Value(const Value&)>& reduce);
  void compute(Frame& frame);

  std::uint32_t rank_;
  std::string name_;
  std::shared_ptr<Pool> pool_;
  Listener listener_;
  std::shared_ptr<Credit> send_credit_ = std::make_shared<Credit>();
  ValueMap values_;
  Queue<Arrival> inbox_;
  bool looks_ahead_ = false;  // With a device, which is sent one frame as it computes another.
  std::optional<Frame> next_;
  RunGuard guard_;
  std::unique_ptr<StateStore> state_;
  std::optional<ValueId> logits_;              // If this stage picks tokens.
  std::vector<std::uint32_t> outputs_;         // See Load.
  std::unique_ptr<WeightCache> held_weights_;  // While they may be loaded again.
  std::unique_ptr<ProgramRunner> runner_;
  std::unique_ptr<Drafter> drafter_;
  Neighbours neighbours_;
  std::stop_token run_stop_;        // Of the microbatch that is being computed.
  std::uint32_t earliest_cut_ = 0;  // These two are 0 unless its cut floats.
  std::uint32_t latest_cut_ = 0;
  std::atomic<int> backlog_ = 0;  // Frames that the next rank has not taken up yet.
  std::atomic<double> mean_cut_ = 0;
  std::atomic<std::int64_t> group_wait_nanoseconds_ = 0;
  std::atomic<bool> loaded_ = false;
  std::atomic<std::int64_t> busy_nanoseconds_ = 0;
  std::atomic<std::uint64_t> microbatches_ = 0;
  std::atomic<std::uint64_t> sent_bytes_ = 0;
  std::jthread thread_;
};

}  // namespace stagepipe
