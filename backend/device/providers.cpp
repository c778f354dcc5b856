#include "backend/device/providers.h"

#include <algorithm>
#include <ranges>

#include "backend/ort/environment.h"
#include "backend/ort/library.h"
#include "backend/vulkan/adapters.h"
#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

struct Provider {
  std::string kind;
  std::string name;
  // Its own wheel, whose GPUs Vulkan lists. If empty, it comes with a build of ONNX Runtime.
  std::string wheel;
  std::vector<std::pair<const char*, const char*>> options;

  [[nodiscard]] std::filesystem::path library() const {
    const std::string file = fmt::format("libonnxruntime_providers_{}.so", kind);
    std::filesystem::path beside = onnxruntime_path().parent_path() / file;
    if (std::error_code missing; wheel.empty() || exists(beside, missing)) return beside;
    return carried_folder() / ("onnxruntime_ep_" + kind) / file;
  }
};

const std::vector<Provider>& providers() {
  // Without robustness, a bad index would read or write other tensors before its check failed.
  static const std::vector<Provider> all{{"webgpu",
                                          "WebGpuExecutionProvider",
                                          "onnxruntime-ep-webgpu==0.4.*",
                                          {{"enableRobustness", "1"}}},
                                         {"cuda", "CUDAExecutionProvider"}};
  return all;
}

void require_installed(const Provider& provider) {
  if (std::error_code missing; exists(provider.library(), missing)) return;
  if (provider.wheel.empty()) {
    fail(ErrorKind::invalid,
         "this ONNX Runtime has no provider for it; name one that has with --onnxruntime");
  }
  fail(ErrorKind::invalid,
       "its provider is not installed; run `python3 -m pip install --no-deps --target {} '{}'`",
       quote(carried_folder().string()), provider.wheel);
}

const Provider& provider_of(const std::string& kind) {
  return *std::ranges::find(providers(), kind, &Provider::kind);
}

std::vector<proto::Adapter> adapters_of(const Provider& provider) {
  if (!provider.wheel.empty()) return list_vulkan_adapters();
  std::vector<proto::Adapter> adapters;
  for (const OpenProvider open(provider.kind); const OrtEpDevice* device : open.devices())
    adapters.emplace_back().set_name(printable(Ort::ConstEpDevice(device).Device().Vendor()));
  return adapters;
}

}  // namespace

std::vector<std::string> device_kinds() {
  return providers() | std::views::transform(&Provider::kind) | std::ranges::to<std::vector>();
}

proto::Devices list_devices() {
  proto::Devices devices;
  devices.set_allows_software(allows_software_adapter());
  for (const Provider& provider : providers()) {
    try {
      std::uint32_t count = 0;
      for (proto::Adapter& adapter : adapters_of(provider)) {
        adapter.set_kind(provider.kind);
        adapter.set_index(count++);
        *devices.add_adapters() = std::move(adapter);
      }
      if (count == 0) {
        fail(ErrorKind::invalid, "no GPU was found; install its {}driver",
             provider.wheel.empty() ? "" : "Vulkan ");
      }
      require_installed(provider);
    } catch (const Error& error) {
      (*devices.mutable_lacks())[provider.kind] = error.what();
    }
  }
  return devices;
}

std::string describe_adapter(const proto::Adapter& adapter) {
  return fmt::format("{}:{} ({}{})", adapter.kind(), adapter.index(), adapter.name(),
                     adapter.is_software() ? ", a software adapter that runs on the CPU" : "");
}

OpenProvider::OpenProvider(const std::string& kind) : kind_(kind) {
  const Provider& provider = provider_of(kind);
  require_installed(provider);
  Ort::Env& environment = ort_environment();
  try {
    environment.RegisterExecutionProviderLibrary(provider.name.c_str(), provider.library());
    for (const Ort::ConstEpDevice& device : environment.GetEpDevices()) {
      if (device.EpName() != provider.name) continue;
      // Sessions take the environment's allocators for the sake of our pool, and this one is slow.
      environment.ReleaseSharedAllocator(device, OrtDeviceMemoryType_DEFAULT);
      devices_.push_back(device);
    }
  } catch (const Ort::Exception& exception) {
    fail(ErrorKind::invalid, "the provider for {} does not load: {}", kind,
         parse_ort_failure(exception.what()).reason);
  }
}

OpenProvider::~OpenProvider() {
  const Ort::Status ignored(Ort::GetApi().UnregisterExecutionProviderLibrary(
      ort_environment(), provider_of(kind_).name.c_str()));
}

const OrtEpDevice* OpenProvider::device_of(const proto::Adapter& adapter) const {
  // Among Vulkan's GPUs it is our layer that chooses.
  const std::size_t index = adapter.id().empty() ? adapter.index() : 0;
  if (index >= devices_.size())
    fail(ErrorKind::invalid, "the provider does not find {}", describe_adapter(adapter));
  return devices_[index];
}

void OpenProvider::add_to(OrtSessionOptions* options, const proto::Adapter& adapter) const {
  const auto& settings = provider_of(kind_).options;
  const auto keys = settings | std::views::keys | std::ranges::to<std::vector>();
  const auto values = settings | std::views::values | std::ranges::to<std::vector>();
  const OrtEpDevice* device = device_of(adapter);
  Ort::ThrowOnError(Ort::GetApi().SessionOptionsAppendExecutionProvider_V2(
      options, ort_environment(), &device, 1, keys.data(), values.data(), keys.size()));
}

const OrtMemoryInfo* OpenProvider::memory(const proto::Adapter& adapter) const {
  return Ort::ConstEpDevice(device_of(adapter)).GetMemoryInfo(OrtDeviceMemoryType_DEFAULT);
}

}  // namespace stagepipe
