#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/byte_size.h"
#include "link/group.h"
#include "link/link.h"
#include "tensor/pool.h"

namespace stagepipe {

// This process's place in an MPI job, if a launcher's environment says that it has one.
struct LaunchedAs {
  std::uint32_t rank = 0;
  std::optional<std::uint32_t> rank_count;
};
[[nodiscard]] std::optional<LaunchedAs> mpi_launch();

// MPI, from start to end, on one thread of its own, so that transfers go on while a stage computes.
// At most one per process, ever.
class MpiWorld {
 public:
  static constexpr std::size_t chunk_bytes = 1_MiB;

  // Two ranks may have one link of each kind between them.
  enum class Channel : std::uint8_t {
    control,
    frames,
    results,
    weights,
    probe,
    probe_home,
    drafts
  };

  MpiWorld();

  // Waits for every rank to do the same, for 30 seconds at most. Destroy the links first.
  ~MpiWorld();

  MpiWorld(const MpiWorld&) = delete;
  MpiWorld& operator=(const MpiWorld&) = delete;

  [[nodiscard]] std::uint32_t rank() const;
  [[nodiscard]] std::uint32_t size() const;

  // `peer` gets the other end by the same call.
  [[nodiscard]] std::unique_ptr<Link> connect(std::uint32_t peer, Channel channel);

  // The ranks from `first_rank` on, this one among them. Call it once. It lives as long as this.
  [[nodiscard]] Group& join_group(std::uint32_t first_rank, std::uint32_t size,
                                  std::shared_ptr<Pool> pool);

  // Whether anything has come from `peer` since the last such call, be it one chunk of a payload.
  [[nodiscard]] bool has_heard_from(std::uint32_t peer);

  // While this rank computes, no frame is awaited urgently, so polls come less often.
  void set_computing(bool computing);
  // Unless a stream waits for what it passes on.
  void stay_alert();

  // For when a rank is lost: nothing more is sent or waited for, and when this process exits, the
  // launcher ends the others.
  void abandon();

 private:
  class Poller;
  std::unique_ptr<Poller> poller_;
};

// Such as "Open MPI v5.0.8". MPI need not have been started.
[[nodiscard]] std::string mpi_version();
[[nodiscard]] std::filesystem::path mpi_prefix();  // The folder above that of its library.

}  // namespace stagepipe
