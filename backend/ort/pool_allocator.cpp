#include "backend/ort/pool_allocator.h"

#include <mutex>
#include <new>

#include <onnxruntime_session_options_config_keys.h>

#include "backend/ort/environment.h"

namespace stagepipe {

PoolAllocator::PoolAllocator(std::shared_ptr<Pool> pool) : OrtAllocator{}, pool_(std::move(pool)) {
  std::ignore = ort_environment();
  info_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  version = ORT_API_VERSION;
  Alloc = [](OrtAllocator* self, std::size_t bytes) {
    return static_cast<PoolAllocator*>(self)->allocate(bytes);
  };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* pointer) {
    static_cast<PoolAllocator*>(self)->pool_->release(pointer);
  };
  Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
    return static_cast<const PoolAllocator*>(self)->info_;
  };
}

Ort::Session PoolAllocator::create_session(const std::string& model, Ort::SessionOptions& options) {
  options.AddConfigEntry(kOrtSessionOptionsConfigUseEnvAllocators, "1");
  options.DisableMemPattern();  // It asks for one block per input shape, and keeps the size.
  begin_run();

  // A session keeps the allocator that was registered when it was made, so each can have its own.
  class Registration {
   public:
    explicit Registration(PoolAllocator& allocator) : info_(allocator.info_) {
      ort_environment().RegisterAllocator(&allocator);
    }
    ~Registration() {
      const Ort::Status ignored(Ort::GetApi().UnregisterAllocator(ort_environment(), info_));
    }
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;

   private:
    const OrtMemoryInfo* info_;
  };
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const Registration registration(*this);
  return {ort_environment(), model.data(), model.size(), options};
}

void PoolAllocator::begin_run() {
  running_thread_ = std::this_thread::get_id();
  refused_bytes_ = 0;
}

Buffer PoolAllocator::allocate_buffer(std::size_t bytes) {
  if (std::optional<Buffer> buffer = pool_->try_allocate(bytes)) return *std::move(buffer);
  refused_bytes_ = bytes;
  throw std::bad_alloc();
}

void* PoolAllocator::allocate(std::size_t bytes) {
  const bool may_refuse = std::this_thread::get_id() == running_thread_;
  void* pointer = pool_->acquire(bytes, may_refuse ? Pool::Limit::enforce : Pool::Limit::ignore);
  if (pointer != nullptr) return pointer;
  refused_bytes_ = bytes;
  throw std::bad_alloc();  // ONNX Runtime turns this into the node's error; null would crash it.
}

}  // namespace stagepipe
