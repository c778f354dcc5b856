#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>

#include "backend/kernel_nodes.h"
#include "backend/ort/ort_api.h"
#include "backend/ort/pool_allocator.h"
#include "tensor/exchange.h"

namespace stagepipe {

// The nodes of kernel_nodes.h as ONNX Runtime's custom operators, with their matrices and caches.
// It must outlive the sessions that it was added to.
class KernelOps {
 public:
  struct Options {
    PoolAllocator* allocator = nullptr;  // For matrices and scratch. Without it, nothing can run.
    std::size_t threads = 1;
    CacheSizes cache_sizes;
    Exchange exchange;
  };

  explicit KernelOps(const Options& options);
  ~KernelOps();
  KernelOps(const KernelOps&) = delete;
  KernelOps& operator=(const KernelOps&) = delete;

  void add_to(Ort::SessionOptions& options);
  // Loads a segment's matrices and reserves its caches. Returns the model for ONNX Runtime; both
  // are serialised. Throws std::bad_alloc if the allocator refuses.
  [[nodiscard]] std::string load(const std::string& model, const std::filesystem::path& folder,
                                 const std::stop_token& stop);
  // What has been written to so far. Thread-safe.
  [[nodiscard]] std::uint64_t used_cache_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stagepipe
