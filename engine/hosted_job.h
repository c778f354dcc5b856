#pragma once

#include <memory>
#include <thread>

#include "coordinator/launch/job.h"
#include "link/mpi/mpi_world.h"

namespace stagepipe {

// A job whose rank 0 is a thread of this process: under plain mpirun, or alone without MPI.
class HostedJob final : public Job {
 public:
  // Starts rank 0 at once, so that the other ranks hear from it, and are told to stop even if the
  // coordinator never connects.
  explicit HostedJob(std::unique_ptr<MpiWorld> world);
  ~HostedJob() override { end(Ending::orderly); }

  [[nodiscard]] Uplink connect(const std::stop_token& stop) override;
  [[nodiscard]] bool shares_process() const override { return true; }
  void end(Ending ending) override;

 private:
  std::unique_ptr<MpiWorld> world_;
  Uplink uplink_;
  std::jthread rank_zero_;
};

}  // namespace stagepipe
