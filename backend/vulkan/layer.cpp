// The Vulkan layer behind meter.h: a library of its own, which Vulkan's loader puts between the
// provider and the driver. A process has one instance and one device at a time.
#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <vulkan/vk_layer.h>

#include "backend/vulkan/meter.h"

extern "C" {
[[gnu::visibility("default")]] stagepipe::VulkanMeter stagepipe_vulkan_meter;
}

namespace stagepipe {
namespace {

VulkanMeter& meter = stagepipe_vulkan_meter;

// What lies below this layer.
struct Below {
  PFN_vkGetInstanceProcAddr instance_function = nullptr;
  PFN_vkGetDeviceProcAddr device_function = nullptr;
  VkInstance instance = nullptr;
  VkPhysicalDeviceMemoryProperties memory{};
  std::mutex mutex;
  std::map<VkDeviceMemory, std::uint64_t> allocations;
};

Below& below() {
  static Below& kept = *new Below;  // Never destroyed: the provider frees memory at exit.
  return kept;
}

// The function below that `ours` stands in for.
template <auto ours>
decltype(ours) next = nullptr;

template <class Function>
Function of_instance(const char* name) {
  return reinterpret_cast<Function>(below().instance_function(below().instance, name));
}

// The loader's list of the layers below, which each layer moves on by one.
template <class Link>
auto take_link(const void* chain, VkStructureType type) {
  const auto* link = static_cast<const Link*>(chain);
  while (link->sType != type || link->function != VK_LAYER_LINK_INFO)
    link = static_cast<const Link*>(link->pNext);
  return std::exchange(const_cast<Link*>(link)->u.pLayerInfo, link->u.pLayerInfo->pNext);
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkInstance* instance) {
  below().instance_function = take_link<VkLayerInstanceCreateInfo>(
                                  info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
                                  ->pfnNextGetInstanceProcAddr;
  below().instance = nullptr;
  const VkResult result =
      of_instance<PFN_vkCreateInstance>("vkCreateInstance")(info, allocator, instance);
  if (result == VK_SUCCESS) below().instance = *instance;
  return result;
}

// On Mesa's software driver, the provider's attention with subgroups is wrong from the second tile
// of keys on. Without them it takes another shader, which is also the one for NVIDIA's GPUs.
void describe_adapter(VkPhysicalDevice adapter, VkPhysicalDeviceProperties2* properties) {
  next<describe_adapter>(adapter, properties);
  if (properties->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) return;
  for (auto* part = static_cast<VkBaseOutStructure*>(properties->pNext); part != nullptr;
       part = part->pNext) {
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
      reinterpret_cast<VkPhysicalDeviceSubgroupProperties*>(part)->supportedOperations = 0;
  }
}

bool is_chosen(VkPhysicalDevice adapter) {
  VkPhysicalDeviceIDProperties id{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &id};
  of_instance<PFN_vkGetPhysicalDeviceProperties2>("vkGetPhysicalDeviceProperties2")(adapter,
                                                                                    &properties);
  return std::ranges::equal(id.deviceUUID, meter.adapter_id);
}

VkResult list_adapters(VkInstance instance, std::uint32_t* count, VkPhysicalDevice* adapters) {
  if (!meter.is_on) return next<list_adapters>(instance, count, adapters);
  std::uint32_t found = VulkanMeter::max_adapters;
  std::vector<VkPhysicalDevice> all(found);
  if (const VkResult result = next<list_adapters>(instance, &found, all.data()); result < 0)
    return result;
  all.resize(found);
  const auto chosen = std::ranges::find_if(all, is_chosen);
  if (adapters != nullptr && *count == 0) return VK_INCOMPLETE;
  *count = chosen != all.end() ? 1 : 0;
  if (adapters != nullptr && chosen != all.end()) *adapters = *chosen;
  return VK_SUCCESS;
}

VkResult create_device(VkPhysicalDevice adapter, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* device) {
  below().device_function =
      take_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO)
          ->pfnNextGetDeviceProcAddr;
  of_instance<PFN_vkGetPhysicalDeviceMemoryProperties>("vkGetPhysicalDeviceMemoryProperties")(
      adapter, &below().memory);
  const VkResult result =
      of_instance<PFN_vkCreateDevice>("vkCreateDevice")(adapter, info, allocator, device);
  if (result == VK_SUCCESS) ++meter.open_devices;
  return result;
}

void destroy_device(VkDevice device, const VkAllocationCallbacks* allocator) {
  next<destroy_device>(device, allocator);
  const std::scoped_lock lock(below().mutex);
  below().allocations.clear();
  meter.used_bytes = 0;
  --meter.open_devices;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  const VkMemoryHeap& heap =
      below().memory.memoryHeaps[below().memory.memoryTypes[info->memoryTypeIndex].heapIndex];
  const std::uint64_t bytes =
      (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 ? info->allocationSize : 0;
  const std::scoped_lock lock(below().mutex);
  const VkResult result = meter.limit_bytes > 0 && meter.used_bytes + bytes > meter.limit_bytes
                              ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                              : next<allocate>(device, info, allocator, memory);
  if (result != VK_SUCCESS) {
    meter.was_refused = true;
    return result;
  }
  below().allocations[*memory] = bytes;
  meter.peak_bytes = std::max(meter.peak_bytes.load(), meter.used_bytes += bytes);
  return result;
}

void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
  const std::scoped_lock lock(below().mutex);
  if (const auto entry = below().allocations.extract(memory)) meter.used_bytes -= entry.mapped();
  next<release>(device, memory, allocator);
}

void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, std::uint32_t count,
          const VkBufferCopy* regions) {
  for (const VkBufferCopy& region : std::span(regions, count)) meter.copied_bytes += region.size;
  next<copy>(commands, from, to, count, regions);
}

// Stands in for any function that may be the first to find the device lost.
template <class Function>
struct Watched;
template <class... Arguments>
struct Watched<VkResult (*)(Arguments...)> {
  static VkResult call(Arguments... arguments) {
    const VkResult result = next<call>(arguments...);
    if (result == VK_ERROR_DEVICE_LOST) meter.is_lost = true;
    return result;
  }
};

template <auto ours>
PFN_vkVoidFunction stand_in(PFN_vkVoidFunction theirs) {
  next<ours> = reinterpret_cast<decltype(ours)>(theirs);
  return reinterpret_cast<PFN_vkVoidFunction>(ours);
}

PFN_vkVoidFunction device_function(VkDevice device, const char* wanted) {
  const std::string_view name = wanted;
  const PFN_vkVoidFunction theirs = below().device_function(device, wanted);
  if (name == "vkGetDeviceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(device_function);
  if (name == "vkDestroyDevice") return stand_in<destroy_device>(theirs);
  if (name == "vkAllocateMemory") return stand_in<allocate>(theirs);
  if (name == "vkFreeMemory") return stand_in<release>(theirs);
  if (name == "vkCmdCopyBuffer") return stand_in<copy>(theirs);
  if (name == "vkQueueSubmit") return stand_in<Watched<PFN_vkQueueSubmit>::call>(theirs);
  if (name == "vkWaitForFences") return stand_in<Watched<PFN_vkWaitForFences>::call>(theirs);
  if (name == "vkGetFenceStatus") return stand_in<Watched<PFN_vkGetFenceStatus>::call>(theirs);
  return theirs;
}

PFN_vkVoidFunction instance_function(VkInstance instance, const char* wanted) {
  const std::string_view name = wanted;
  if (name == "vkGetInstanceProcAddr")
    return reinterpret_cast<PFN_vkVoidFunction>(instance_function);
  if (name == "vkCreateInstance") return reinterpret_cast<PFN_vkVoidFunction>(create_instance);
  if (name == "vkCreateDevice") return reinterpret_cast<PFN_vkVoidFunction>(create_device);
  if (below().instance_function == nullptr) return nullptr;
  const PFN_vkVoidFunction theirs = below().instance_function(instance, wanted);
  if (name == "vkGetPhysicalDeviceProperties2") return stand_in<describe_adapter>(theirs);
  return name == "vkEnumeratePhysicalDevices" ? stand_in<list_adapters>(theirs) : theirs;
}

}  // namespace
}  // namespace stagepipe

extern "C" [[gnu::visibility("default")]] VkResult vkNegotiateLoaderLayerInterfaceVersion(
    VkNegotiateLayerInterface* pVersionStruct) {  // NOLINT(readability-identifier-naming)
  pVersionStruct->loaderLayerInterfaceVersion = 2;
  pVersionStruct->pfnGetInstanceProcAddr = stagepipe::instance_function;
  pVersionStruct->pfnGetDeviceProcAddr = stagepipe::device_function;
  pVersionStruct->pfnGetPhysicalDeviceProcAddr = nullptr;
  return VK_SUCCESS;
}
