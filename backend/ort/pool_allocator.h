#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "backend/ort/ort_api.h"
#include "tensor/pool.h"

namespace stagepipe {

// A Pool, as ONNX Runtime's allocator. It must outlive its sessions and their outputs.
class PoolAllocator : private OrtAllocator {
 public:
  explicit PoolAllocator(std::shared_ptr<Pool> pool);

  [[nodiscard]] OrtAllocator* for_ort() { return this; }
  [[nodiscard]] Pool& pool() const { return *pool_; }

  // A session that takes its prepacked weights and all its tensors from the pool.
  [[nodiscard]] Ort::Session create_session(const std::string& model, Ort::SessionOptions& options);

  // Call it on the thread that is about to run a session. Only that thread is ever refused: an
  // exception in one of ONNX Runtime's own threads would end the process.
  void begin_run();

  // As ONNX Runtime would get it, so a refusal is noted and is a std::bad_alloc.
  [[nodiscard]] Buffer allocate_buffer(std::size_t bytes);

  // The size that the pool refused since `begin_run` or `create_session`; 0 if none.
  [[nodiscard]] std::size_t refused_bytes() const { return refused_bytes_; }

 private:
  void* allocate(std::size_t bytes);

  std::shared_ptr<Pool> pool_;
  Ort::MemoryInfo info_{nullptr};
  std::atomic<std::thread::id> running_thread_;
  std::atomic<std::size_t> refused_bytes_ = 0;
};

}  // namespace stagepipe
