#pragma once

#include <memory>

#include "backend/ort/ort_api.h"
#include "backend/ort/pool_allocator.h"
#include "tensor/operator_set.h"

namespace stagepipe {

// An OperatorSet, as ONNX Runtime's custom operators: see lowering.h. It must outlive the sessions
// that it was added to.
class CustomOps {
 public:
  // Scratch memory and strings come from `allocator`, if there is one.
  explicit CustomOps(Operators operators, std::shared_ptr<PoolAllocator> allocator = nullptr);
  ~CustomOps();
  CustomOps(const CustomOps&) = delete;
  CustomOps& operator=(const CustomOps&) = delete;

  void add_to(Ort::SessionOptions& options);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stagepipe
