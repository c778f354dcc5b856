#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/queue.h"
#include "link/link.h"
#include "link/mpi/mpi_world.h"
#include "proto/control.pb.h"
#include "proto/weights.pb.h"
#include "worker/weights/weight_cache.h"

namespace stagepipe {

// Finds a rank's weights: in the model's own files if this host has the same ones, and otherwise in
// the cache, which it fills from rank 0. One thread uses it at a time; any may read the counts.
class WeightSupply {
 public:
  // `world` is null on rank 0, which always has the files.
  WeightSupply(MpiWorld* world, proto::Setup setup);

  // Points the program at where its weights are. Keep the result until they are loaded.
  [[nodiscard]] std::unique_ptr<WeightCache> provide(proto::Program& program,
                                                     const std::stop_token& stop);

  [[nodiscard]] std::uint64_t fetched_bytes() const { return fetched_bytes_; }
  [[nodiscard]] std::uint64_t bytes_to_fetch() const { return bytes_to_fetch_; }

 private:
  struct Tensor {
    proto::WeightRange range;
    std::string sha256;
  };

  [[nodiscard]] bool shares_files(const proto::Program& program) const;
  void ask_for_hashes(std::vector<Tensor>& tensors, const std::stop_token& stop);
  void fetch(const std::vector<Tensor>& tensors, WeightCache& cache, const std::stop_token& stop);
  Message next_reply(proto::WeightReply& reply, const std::stop_token& stop);

  proto::Setup setup_;
  std::atomic<std::uint64_t> fetched_bytes_ = 0;
  std::atomic<std::uint64_t> bytes_to_fetch_ = 0;
  Queue<Message> replies_;
  std::unique_ptr<Link> link_;
};

}  // namespace stagepipe
