#include "worker/rank.h"

#include <map>

#include <spdlog/spdlog.h>

#include "backend/device/providers.h"
#include "base/build_id.h"
#include "base/clock.h"
#include "base/host.h"
#include "base/process_memory.h"
#include "base/stderr_reader.h"
#include "link/control.h"
#include "link/frame.h"
#include "worker/heartbeats.h"
#include "worker/link_probe.h"
#include "worker/piece_timer.h"
#include "worker/reports.h"
#include "worker/ring_links.h"
#include "worker/stage.h"
#include "worker/weights/weight_server.h"

namespace stagepipe {
namespace {

using namespace std::chrono_literals;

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
               {.on_computing =
                    [world](bool computing) {
                      if (world != nullptr) world->set_computing(computing);
                    },
                .on_device_lost = std::bind_front(&Rank::tell_loss, this)}),
        control_(rank_ == 0 ? std::move(uplink.control)
                            : world->connect(0, MpiWorld::Channel::control)),
        frames_(std::move(uplink.frames)) {
    proto::Control hello;
    *hello.mutable_hello()->mutable_host() = host_;
    hello.mutable_hello()->mutable_host()->set_resident_bytes(resident_bytes());
    hello.mutable_hello()->set_rank_count(rank_count_);
    hello.mutable_hello()->set_build(build_id());
    tell(std::move(hello));
    control_->start(
        {.on_message = [this](const Message& message) { orders_.push(decode_control(message)); },
         .on_close = [this] { orders_.push(std::nullopt); }});
    if (rank_ != 0) heartbeats_ = std::make_unique<Heartbeats>(*world);
    for (std::uint32_t other = 1; rank_ == 0 && other < rank_count_; ++other) {
      others_[other] = world->connect(other, MpiWorld::Channel::control);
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
        obey(**std::move(order));
        if (std::chrono::steady_clock::now() >= next_tick) break;
      }
      if (const std::optional<CorrelationId> stuck = stage_.guard().check()) give_up(*stuck);
      if (ticks % ticks_per_heartbeat == 0) send_heartbeats();
      if (heartbeats_) check_on_peers();
    }
  }

 private:
  void tell(proto::Control message) {
    message.set_rank(rank_);
    control_->send(encode(message));
  }

  void tell_failure(const Error& error) {
    proto::Control message;
    *message.mutable_failed() = to_proto(error);
    tell(std::move(message));
  }

  void tell_loss(const DeviceLost& lost, const CorrelationId& microbatch) {
    proto::Control message;
    proto::DeviceLoss& loss = *message.mutable_lost_device();
    loss.set_what(lost.what());
    loss.set_microbatch(microbatch.saved());
    if (lost.blame) *loss.mutable_blame() = to_proto(*lost.blame);
    tell(std::move(message));
  }

  void obey(proto::Control order) {
    if (order.has_heartbeat()) return;
    if (order.has_abandon()) {
      for (const auto& [other, link] : others_) link->send(encode(order));
      stage_.guard().abandon(CorrelationId::from_saved(order.abandon()));
    } else if (order.rank() != rank_) {
      others_.at(order.rank())->send(encode(order));
    } else if (order.has_setup()) {
      set_up(order.setup());
    } else if (order.has_load()) {
      load(std::move(*order.mutable_load()));
    } else if (order.has_time_pieces() || order.has_measure_link() || order.has_list_devices() ||
               order.has_try_device()) {
      errand_ = std::jthread([this, order = std::move(order)](const std::stop_token& stop) mutable {
        measure(std::move(order), stop);
      });
    } else {
      tell(answer(std::move(order)));
    }
  }

  proto::Control answer(proto::Control question) {
    if (question.has_ping()) question.mutable_ping()->set_answered_ns(steady_nanoseconds());
    if (question.has_ask_report()) *question.mutable_report() = report();
    if (question.has_ask_profile())
      *question.mutable_profile() = describe_profile(planned_, stage_.profile());
    if (question.has_measure_cache()) *question.mutable_measurement() = describe_cache(setup_);
    return question;
  }

  void measure(proto::Control order, const std::stop_token& stop) {
    proto::Control result;
    proto::Measurement& measurement = *result.mutable_measurement();
    try {
      if (order.has_time_pieces()) {
        for (const double seconds :
             time_pieces(std::move(*order.mutable_time_pieces()), *weights_, stop))
          measurement.add_piece_seconds(seconds);
      } else if (order.has_list_devices()) {
        if (order.list_devices()) *measurement.mutable_devices() = list_devices();
      } else if (order.has_try_device()) {
        const auto held = weights_->provide(*order.mutable_try_device(), stop);
        for (std::string& name :
             ProgramRunner(order.try_device(), pool_, {.stop = stop}).cpu_nodes())
          measurement.add_cpu_nodes(std::move(name));
      } else if (rank_count_ > 1) {
        if (!probe_) probe_ = std::make_unique<LinkProbe>(*world_);
        if (order.measure_link())
          measurement.set_link_bytes_per_second(probe_->bytes_per_second(stop));
      }
    } catch (const std::exception& exception) {
      const bool is_timing = order.has_time_pieces() || order.has_measure_link();
      tell_failure(is_timing ? to_error(exception).at("--calibrate") : to_error(exception));
      return;
    }
    trim_heap();
    reset_peak_resident_bytes();
    tell(std::move(result));
  }

  void set_up(const proto::Setup& setup) {
    setup_ = setup;
    if (heartbeats_)
      heartbeats_->set_timeout(std::chrono::duration<double>(setup.heartbeat_timeout_seconds()));
    weights_ = std::make_unique<WeightSupply>(rank_ == 0 ? nullptr : world_, setup);
    if (rank_ == 0 && rank_count_ > 1)
      weight_server_ = std::make_unique<WeightServer>(*world_, setup);
  }

  void load(proto::Load load) {
    planned_ = load.stage();
    ring_ = std::make_unique<RingLinks>(world_, std::move(frames_), load, pool_, stage_);
    stage_.start(std::move(load), *weights_, ring_->neighbours(),
                 [this](const std::optional<Error>& error) {
                   if (error) return tell_failure(*error);
                   ring_->set_credit();
                   proto::Control loaded;
                   loaded.mutable_loaded();
                   tell(std::move(loaded));
                 });
  }

  void send_heartbeats() {
    if (heartbeats_) heartbeats_->send();
    proto::Control message;
    proto::Heartbeat& heartbeat = *message.mutable_heartbeat();
    for (const auto& [other, link] : others_) link->send(encode(message));
    for (const auto& [other, link] : others_) {
      if (world_->has_heard_from(other)) heartbeat.add_heard_from(other);
    }
    *heartbeat.mutable_report() = report();
    heartbeat.set_bytes_to_fetch(weights_ ? weights_->bytes_to_fetch() : 0);
    tell(std::move(message));
  }

  void check_on_peers() {
    const std::optional<std::uint32_t> silent = heartbeats_->tick(tick);
    if (!silent) return;
    world_->abandon();
    fail(ErrorKind::unavailable,
         "rank {} on {} has not heard from rank {}{} in time: it is frozen, or the link is down",
         rank_, host_.name(), *silent, *silent == 0 ? " on " + setup_.first_host() : "");
  }

  // Nothing can stop a kernel but the end of its process, which may also be the coordinator's.
  void give_up(const CorrelationId& microbatch) {
    proto::Control message;
    message.set_stuck(microbatch.saved());
    tell(std::move(message));
    std::thread([rank = rank_, host = host_.name()] {
      std::this_thread::sleep_for(2s);
      spdlog::error("rank {} on {} ends, as one of its kernels does not", rank, host);
      if (mpi_launch()) await_stderr_reader();
      std::_Exit(1);
    }).detach();
  }

  [[nodiscard]] proto::RankReport report() const {
    proto::RankReport report = describe_memory(host_, planned_, *pool_);
    report.set_rank(rank_);
    report.set_fetched_bytes(weights_ ? weights_->fetched_bytes() : 0);
    stage_.fill_in(report);
    return report;
  }

  MpiWorld* world_;
  std::uint32_t rank_;
  std::uint32_t rank_count_;
  proto::Host host_;
  proto::Setup setup_;
  proto::Plan::Stage planned_;
  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
  Queue<std::optional<proto::Control>> orders_;  // An empty one means stop.
  Stage stage_;

  // Each link's callbacks use only what is declared above it.
  std::unique_ptr<Link> control_;
  std::unique_ptr<Link> frames_;
  std::unique_ptr<Heartbeats> heartbeats_;
  std::unique_ptr<WeightSupply> weights_;
  std::unique_ptr<WeightServer> weight_server_;
  std::unique_ptr<LinkProbe> probe_;
  std::unique_ptr<RingLinks> ring_;
  std::map<std::uint32_t, std::unique_ptr<Link>> others_;
  std::jthread errand_;
};

}  // namespace

void run_rank(MpiWorld* world, Uplink uplink) { Rank(world, std::move(uplink)).run(); }

}  // namespace stagepipe
