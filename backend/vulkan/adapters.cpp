#include "backend/vulkan/adapters.h"

#include <algorithm>
#include <cstdlib>
#include <span>

#include <dlfcn.h>
#include <vulkan/vulkan.h>

#include "backend/ort/library.h"
#include "base/error.h"
#include "base/printable.h"

namespace stagepipe {
namespace {

constexpr const char* software_variable = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER";

void prepend_to_list(const char* variable, const std::string& item) {
  const char* rest = std::getenv(variable);
  setenv(variable, (rest != nullptr ? item + ":" + rest : item).c_str(), 1);
}

proto::Adapter read_adapter(VkPhysicalDevice device) {
  VkPhysicalDeviceIDProperties id{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 found{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &id};
  vkGetPhysicalDeviceProperties2(device, &found);
  proto::Adapter adapter;
  adapter.set_name(printable(found.properties.deviceName));
  adapter.mutable_id()->assign(std::begin(id.deviceUUID), std::end(id.deviceUUID));
  adapter.set_is_software(found.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU);
  adapter.set_shares_host_memory(adapter.is_software() ||
                                 found.properties.deviceType ==
                                     VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU);
  // The provider binds no more than this at once, whatever the driver allows.
  adapter.set_max_buffer_bytes(
      std::min<std::uint64_t>(found.properties.limits.maxStorageBufferRange, (1ULL << 31U) - 4));

  // A driver without this extension leaves it as it is.
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                           &budget};
  vkGetPhysicalDeviceMemoryProperties2(device, &memory);
  for (std::uint32_t index = 0; index < memory.memoryProperties.memoryHeapCount; ++index) {
    const VkMemoryHeap& heap = memory.memoryProperties.memoryHeaps[index];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0 || heap.size < adapter.total_bytes())
      continue;
    const VkDeviceSize allowed =
        budget.heapBudget[index] > 0 ? budget.heapBudget[index] : heap.size;
    adapter.set_total_bytes(heap.size);
    adapter.set_free_bytes(allowed - std::min(allowed, budget.heapUsage[index]));
  }
  return adapter;
}

}  // namespace

bool allows_software_adapter() {
  static const bool allows = [] {
    const char* value = std::getenv(software_variable);
    return value != nullptr && std::string_view(value) == "1";
  }();
  return allows;
}

void prepare_vulkan() {
  // Without it, the provider also hides from a container whose /sys does not show the GPU. So it is
  // always set, and the user's own setting is enforced where an adapter is chosen.
  std::ignore = allows_software_adapter();
  setenv(software_variable, "1", 1);
  prepend_to_list(std::getenv("VK_LAYER_PATH") != nullptr ? "VK_LAYER_PATH" : "VK_ADD_LAYER_PATH",
                  carried_folder().string());
  prepend_to_list("VK_INSTANCE_LAYERS", VulkanMeter::layer_name);
}

std::vector<proto::Adapter> list_vulkan_adapters() {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo settings{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                      .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  if (vkCreateInstance(&settings, nullptr, &instance) != VK_SUCCESS) return {};
  std::array<VkPhysicalDevice, VulkanMeter::max_adapters> devices{};
  std::uint32_t count = devices.size();
  if (vkEnumeratePhysicalDevices(instance, &count, devices.data()) < 0) count = 0;
  std::vector<proto::Adapter> adapters;
  for (VkPhysicalDevice device : std::span(devices).first(count)) {
    // Two drivers may be installed for one GPU.
    proto::Adapter adapter = read_adapter(device);
    if (!std::ranges::contains(adapters, adapter.id(), &proto::Adapter::id))
      adapters.push_back(std::move(adapter));
  }
  vkDestroyInstance(instance, nullptr);
  std::ranges::stable_sort(adapters, {}, [](const proto::Adapter& adapter) {
    return std::pair(adapter.is_software(), adapter.shares_host_memory());
  });
  return adapters;
}

VulkanMeter& vulkan_meter() {
  static VulkanMeter& meter = []() -> VulkanMeter& {
    void* layer = dlopen((carried_folder() / "libvulkan_meter.so").c_str(), RTLD_NOW);
    void* found = layer != nullptr ? dlsym(layer, VulkanMeter::symbol) : nullptr;
    if (found == nullptr) fail(ErrorKind::failed, "{}; install stagepipe again", dlerror());
    return *static_cast<VulkanMeter*>(found);
  }();
  return meter;
}

}  // namespace stagepipe
