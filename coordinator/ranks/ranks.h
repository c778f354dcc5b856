#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/correlation_id.h"
#include "base/error.h"
#include "link/link.h"
#include "proto/control.pb.h"

namespace stagepipe {

// The coordinator's side of the control messages. It also listens for the ranks' heartbeats.
// Thread-safe. Each call that blocks throws once a rank has failed or is lost, or on `stop`.
class Ranks {
 public:
  // These run on any thread.
  struct Listener {
    std::function<void(const Error&)> on_lost;  // At most once.
    std::function<void(std::uint32_t rank, std::int64_t ahead_nanoseconds)> on_clock;
    std::function<void(const CorrelationId&, const Error&)> on_blame;  // Then `on_lost` follows.
  };

  Ranks(std::unique_ptr<Link> control, std::chrono::duration<double> heartbeat_timeout,
        Listener listener);
  ~Ranks() { close(); }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  // In rank order, once all have said hello. Throws `invalid` if their builds differ.
  [[nodiscard]] std::vector<proto::Host> wait_for_hosts(const std::stop_token& stop);

  void set_up(proto::Setup setup);

  // Takes one for each rank, and returns when all have loaded.
  void load(std::vector<proto::Load> loads, std::chrono::duration<double> timeout,
            const std::stop_token& stop);

  // Each rank's answer to the question that `ask` writes for it.
  using Ask = std::function<void(std::uint32_t rank, proto::Control& question)>;
  [[nodiscard]] std::vector<proto::Control> ask_all(const Ask& ask,
                                                    const std::stop_token& stop = {});

  [[nodiscard]] proto::Report report();
  [[nodiscard]] proto::Profile profile();

  // The bytes a second from each rank to the next.
  [[nodiscard]] std::vector<double> measure_links(const std::stop_token& stop);

  // Adds their devices to the hosts of the ranks that `wants` names.
  void list_devices(std::vector<proto::Host>& hosts,
                    const std::function<bool(std::uint32_t)>& wants, const std::stop_token& stop);

  // Has that rank load the program on its device. Returns the nodes that are left to the CPU.
  [[nodiscard]] std::vector<std::string> try_device(std::uint32_t rank,
                                                    const proto::Program& program,
                                                    const std::stop_token& stop);

  // From the last heartbeats. Does not block.
  [[nodiscard]] proto::Report last_report();

  void abandon(const CorrelationId& microbatch);

  // Whether their link has closed.
  [[nodiscard]] bool have_ended() const { return have_ended_; }

  // When it returns, `on_lost` is not running, and never will.
  void stop_watching();

  // Tells the ranks to stop, and does not wait for them.
  void close();

 private:
  struct Rank {
    proto::Hello hello;
    proto::Heartbeat heartbeat;
    std::chrono::duration<double> silence{};
    double best_ping_nanoseconds = 1e18;
    bool loaded = false;
    std::optional<proto::Control> answer;
  };

  void receive(proto::Control message);
  void lose_rank(const proto::Control& message);
  void read_clock(std::uint32_t number, const proto::Ping& ping);
  void ping_all();
  void watch_heartbeats(const std::stop_token& stop);
  void log_progress() const;
  void lose(const Error& error);
  void throw_if_ended(const std::stop_token& stop) const;
  [[nodiscard]] std::string name_of(std::uint32_t rank) const;

  std::chrono::duration<double> heartbeat_timeout_;
  std::mutex question_mutex_;  // One round of questions at a time.
  std::mutex lost_mutex_;      // For `on_lost`.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  Listener listener_;
  std::map<std::uint32_t, Rank> ranks_;
  std::size_t rank_count_ = 1;
  std::optional<Error> failure_;
  std::atomic<bool> have_ended_ = false;
  std::unique_ptr<Link> control_;
  std::jthread watcher_;
};

}  // namespace stagepipe
