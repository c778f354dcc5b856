#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "link/link.h"

namespace stagepipe {

// The ranks' processes, however they were started.
class Job {
 public:
  enum class Ending : std::uint8_t {
    orderly,  // The ranks have been told to stop: wait for them.
    forced,   // A rank is lost, and the others may never stop by themselves.
  };

  Job() = default;
  virtual ~Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Starts the ranks, unless they are running already. Unless rank 0 shares this process, it may be
  // called again after `end`. Throws `unavailable` if trying again may help.
  [[nodiscard]] virtual Uplink connect(const std::stop_token& stop) = 0;

  // Whether rank 0 lives in this process, so that its budget has to cover the coordinator.
  [[nodiscard]] virtual bool shares_process() const = 0;

  // Once the uplink has closed by itself: which rank or host went first, if that is known.
  [[nodiscard]] virtual std::optional<std::string> explain_loss() { return std::nullopt; }

  // Call it after closing the uplink. Takes bounded time. A second call does nothing.
  virtual void end(Ending ending) = 0;

  using Hosts = std::set<std::string>;

  // The hostfile's hosts that have ranks, but for this one.
  [[nodiscard]] virtual Hosts other_hosts() const { return {}; }

  // Each rank's host, as the hostfile names it.
  [[nodiscard]] virtual std::vector<std::string> places() const { return {}; }

  // From the next `connect` on. Returns the ranks that remain, by their first numbers.
  virtual std::vector<std::uint32_t> leave_out(const Hosts& /*hosts*/) { return {}; }
};

}  // namespace stagepipe
