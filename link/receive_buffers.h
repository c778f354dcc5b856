#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "link/credit.h"
#include "link/link.h"
#include "tensor/pool.h"

namespace stagepipe {

// Decides whether a link may receive a payload yet, and takes its buffers from a pool.
class ReceiveBuffers {
 public:
  explicit ReceiveBuffers(std::shared_ptr<Pool> pool) : pool_(std::move(pool)) {}

  [[nodiscard]] Credit& credit() const { return *credit_; }

  // False means "ask again later": payloads that came earlier are still held. Otherwise `message`
  // has either a buffer to fill for each size, or `refused_bytes`.
  [[nodiscard]] bool admit(std::span<const std::uint64_t> sizes, Message& message) const;

 private:
  std::shared_ptr<Pool> pool_;
  std::shared_ptr<Credit> credit_ = std::make_shared<Credit>();
};

}  // namespace stagepipe
