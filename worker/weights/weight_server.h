#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "base/task_thread.h"
#include "base/watched_file.h"
#include "link/credit.h"
#include "link/link.h"
#include "link/mpi/mpi_world.h"
#include "proto/control.pb.h"

namespace stagepipe {

// Rank 0's side of weights.proto. It reads the model's files, and no others.
class WeightServer {
 public:
  WeightServer(MpiWorld& world, proto::Setup setup);
  ~WeightServer();
  WeightServer(const WeightServer&) = delete;
  WeightServer& operator=(const WeightServer&) = delete;

 private:
  [[nodiscard]] Message answer(const Message& message);
  WatchedFile& unchanged_file(const std::string& path);

  proto::Setup setup_;
  std::stop_source stop_;
  std::shared_ptr<Credit> credit_ = std::make_shared<Credit>();  // For the chunks being sent.
  std::mutex mutex_;
  std::map<std::string, WatchedFile> files_;
  // Each rank has one, so its answers keep their order.
  std::array<std::optional<TaskThread>, 4> threads_;
  std::vector<std::unique_ptr<Link>> links_;
};

}  // namespace stagepipe
