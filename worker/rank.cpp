#include "worker/rank.h"

#include <map>

#include <unistd.h>

#include "runtime/link/intake.h"
#include "runtime/system/host.h"
#include "runtime/system/process_memory.h"
#include "worker/reports.h"
#include "worker/stage.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;
using Channel = MpiWorld::Channel;

constexpr std::chrono::duration<double> tick = 100ms;
constexpr int ticks_per_heartbeat = 3;

class Rank {
 public:
  Rank(MpiWorld* world, Uplink uplink)
      : world_(world),
        rank_(world != nullptr ? world->rank() : 0),
        rank_count_(world != nullptr ? world->size() : 1),
        host_(describe_host()),
        stage_(rank_, pool_,
               [world](bool computing) {
                 if (world != nullptr) world->set_computing(computing);
               }),
        control_(rank_ == 0 ? std::move(uplink.control) : world->connect(0, Channel::control)),
        in_(std::move(uplink.frames)) {
    proto::Control hello;
    *hello.mutable_hello()->mutable_host() = host_;
    hello.mutable_hello()->set_rank_count(rank_count_);
    tell(std::move(hello));
    control_->start(
        {.on_message = [this](const Message& message) { orders_.push(decode_control(message)); },
         .on_close = [this] { orders_.push(std::nullopt); }});
    for (std::uint32_t other = 1; rank_ == 0 && other < rank_count_; ++other) {
      others_[other] = world->connect(other, Channel::control);
      others_[other]->start(
          {.on_message = [this](Message message) { control_->send(std::move(message)); },
           .on_close = [] {}});
    }
  }

  ~Rank() {
    // The others must not wait to hear it until a long kernel here has ended.
    for (const auto& [other, link] : others_) link->close();
    stage_.stop();
  }

  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  void run() {
    for (int ticks = 0;; ++ticks) {
      const auto next_tick = std::chrono::steady_clock::now() +
                             std::chrono::duration_cast<std::chrono::nanoseconds>(tick);
      while (auto order = orders_.pop_until(next_tick)) {
        if (!*order) return;
        silence_ = {};
        obey(**std::move(order));
        if (std::chrono::steady_clock::now() >= next_tick) break;
      }
      stage_.stop_runaway_step();
      if (ticks % ticks_per_heartbeat == 0) send_heartbeats();
      check_on_rank_zero();
    }
  }

 private:
  void tell(proto::Control message) {
    message.set_rank(rank_);
    control_->send(encode(message));
  }

  void obey(proto::Control order) {
    if (order.has_heartbeat()) return;
    if (order.rank() != rank_) {
      others_.at(order.rank())->send(encode(order));
    } else if (order.has_load()) {
      load(std::move(*order.mutable_load()));
    } else if (order.has_ask_report()) {
      proto::Control answer;
      *answer.mutable_report() = report();
      tell(std::move(answer));
    } else if (order.has_ask_profile()) {
      proto::Control answer;
      *answer.mutable_profile() = describe_profile(rank_, stage_.profile());
      tell(std::move(answer));
    }
  }

  void send_heartbeats() {
    proto::Control heartbeat;
    heartbeat.mutable_heartbeat();
    for (const auto& [other, link] : others_) link->send(encode(heartbeat));
    tell(std::move(heartbeat));
  }

  // Silence is counted in ticks, so that a rank that was itself paused blames no other.
  void check_on_rank_zero() {
    silence_ += tick;
    if (rank_ == 0 || silence_ <= max_silence_) return;
    world_->abandon();
    fail(ErrorKind::unavailable, "rank {} on {} has not heard from rank 0 for {:.0f} s", rank_,
         host_.name(), silence_.count());
  }

  void load(proto::Load load) {
    planned_ = load.stage();
    // Longer than the coordinator waits, so that one message tells of the loss, and not one a rank.
    max_silence_ = std::chrono::duration<double>(2 * load.heartbeat_timeout_seconds());
    join_ring(load.previous_rank(), load.next_rank());
    const bool hosts_coordinator = load.coordinator_bytes() > 0;
    stage_.start(std::move(load), out_ ? *out_ : *in_,
                 [this, hosts_coordinator](const std::optional<Error>& error) {
                   proto::Control answer;
                   if (error) {
                     *answer.mutable_failed() = to_proto(*error);
                   } else {
                     set_credit(hosts_coordinator);
                     answer.mutable_loaded();
                   }
                   tell(std::move(answer));
                 });
  }

  void join_ring(std::uint32_t previous, std::uint32_t next) {
    if (rank_ != 0) in_ = world_->connect(previous, Channel::frames);
    in_->start({.intake = frame_intake_,
                .on_message = [this](Message frame) { stage_.push(std::move(frame)); },
                .on_close = [] {}});
    if (next == rank_) return;
    out_ = world_->connect(next, next == 0 ? Channel::results : Channel::frames);
    if (rank_ != 0) return;
    results_ = world_->connect(previous, Channel::results);
    results_->start(
        {.intake = result_intake_,
         .on_message =
             [this](Message frame) { in_->send(encode(decode_frame(std::move(frame), "rank 0"))); },
         .on_close = [] {}});
  }

  // Frames may take a share of the pool, and leave the rest to the step. Results have a share of
  // their own, which only the coordinator holds up, so the ring always drains. Where clients read
  // them from this pool they are not counted, or a few slow ones would stall it.
  void set_credit(bool hosts_coordinator) {
    Credit::Limits results{.bytes = pool_->room_bytes() / 4};
    if (!hosts_coordinator) results.payloads = 2;
    frame_intake_->credit().set_limits({.payloads = 3, .bytes = pool_->room_bytes() / 2});
    result_intake_->credit().set_limits(results);
    stage_.send_credit().set_limits(out_ ? Credit::Limits{.payloads = 1} : results);
  }

  [[nodiscard]] proto::RankReport report() const {
    proto::RankReport report;
    report.set_rank(rank_);
    report.set_host(host_.name());
    report.set_pid(getpid());
    report.set_budget_bytes(planned_.budget_bytes());
    report.set_estimated_bytes(planned_.estimated_bytes());
    report.set_weight_bytes(planned_.weight_bytes());
    report.set_rss_bytes(resident_bytes());
    report.set_peak_rss_bytes(std::max(peak_resident_bytes(), report.rss_bytes()));
    report.mutable_value_map()->set_current_bytes(stage_.values().current_bytes());
    report.mutable_value_map()->set_peak_bytes(stage_.values().peak_bytes());
    const Pool::Stats stats = pool_->stats();
    proto::RankReport::Pool& pool = *report.mutable_pool();
    pool.set_in_use_bytes(stats.in_use_bytes);
    pool.set_idle_bytes(stats.idle_bytes);
    pool.set_peak_bytes(stats.peak_bytes);
    pool.set_hits(stats.hits);
    pool.set_misses(stats.misses);
    pool.set_fragmentation(stats.fragmentation);
    return report;
  }

  MpiWorld* world_;
  std::uint32_t rank_;
  std::uint32_t rank_count_;
  proto::Host host_;
  proto::Plan::Stage planned_;
  std::chrono::duration<double> silence_{};
  std::chrono::duration<double> max_silence_ = 60s;

  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
  std::shared_ptr<Intake> frame_intake_ = std::make_shared<Intake>(pool_);
  std::shared_ptr<Intake> result_intake_ = std::make_shared<Intake>(pool_);
  Queue<std::optional<proto::Control>> orders_;  // An empty one means stop.
  Stage stage_;

  // Each link's callbacks use only what is declared above it.
  std::unique_ptr<Link> control_;
  std::unique_ptr<Link> in_;  // On rank 0, the coordinator's; results go back through it.
  std::unique_ptr<Link> out_;
  std::unique_ptr<Link> results_;
  std::map<std::uint32_t, std::unique_ptr<Link>> others_;
};

}  // namespace

void run_rank(MpiWorld* world, Uplink uplink) { Rank(world, std::move(uplink)).run(); }

}  // namespace stagepipe
