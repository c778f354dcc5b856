#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "proto/control.pb.h"
#include "runtime/error.h"
#include "runtime/link/link.h"

namespace stagepipe {

// The coordinator's side of the control messages. It also listens for the ranks' heartbeats.
// Thread-safe. Each call that blocks throws once a rank has failed or is lost, or on `stop`.
class Ranks {
 public:
  using OnLost = std::function<void(const Error&)>;

  // `on_lost` runs at most once, on any thread.
  Ranks(std::unique_ptr<Link> control, std::chrono::duration<double> heartbeat_timeout,
        OnLost on_lost);

  // Tells the ranks to stop, and does not wait for them.
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  // In rank order, once all have said hello.
  [[nodiscard]] std::vector<proto::Host> wait_for_hosts(const std::stop_token& stop);

  // Takes one for each rank, and returns when all have loaded.
  void load(std::vector<proto::Load> loads, const std::stop_token& stop);

  [[nodiscard]] proto::Report report();
  [[nodiscard]] proto::Profile profile();

 private:
  struct Rank {
    proto::Host host;
    std::chrono::duration<double> silence{};
    bool loaded = false;
    std::optional<proto::Control> answer;
  };

  std::vector<proto::Control> ask_all(proto::Control question);
  void receive(proto::Control message);
  void watch_heartbeats(const std::stop_token& stop);
  void lose(const Error& error);
  void throw_if_ended(const std::stop_token& stop) const;
  [[nodiscard]] std::string name_of(std::uint32_t rank) const;

  std::chrono::duration<double> heartbeat_timeout_;
  std::mutex question_mutex_;  // One round of questions at a time.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  OnLost on_lost_;
  std::map<std::uint32_t, Rank> ranks_;
  std::size_t rank_count_ = 1;
  std::optional<Error> failure_;
  std::unique_ptr<Link> control_;
  std::jthread watcher_;
};

}  // namespace stagepipe
