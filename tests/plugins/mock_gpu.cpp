// A Vulkan driver that passes everything on to $MOCK_GPU_DRIVER, but claims to be a discrete GPU.
// Each copy of this file is another one, named after it. If FILE.lost appears beside it, it takes
// that away, and is lost for the rest of the process; for FILE.full, it has no more memory to give.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include <dlfcn.h>
#include <vulkan/vk_icd.h>

namespace {

template <class Function>
Function real(const char* name) {
  static void* const driver = dlopen(std::getenv("MOCK_GPU_DRIVER"), RTLD_NOW);
  return reinterpret_cast<Function>(dlsym(driver, name));
}

std::filesystem::path own_path() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&own_path), &self);
  return self.dli_fname;
}

PFN_vkGetPhysicalDeviceProperties real_describe = nullptr;
PFN_vkGetPhysicalDeviceProperties2 real_describe_all = nullptr;
PFN_vkGetDeviceProcAddr real_device_function = nullptr;
PFN_vkQueueSubmit real_submit = nullptr;
PFN_vkAllocateMemory real_allocate = nullptr;

void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real_describe(device, properties);
  properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  std::ranges::fill(properties->deviceName, '\0');
  own_path().stem().string().copy(properties->deviceName, sizeof properties->deviceName - 1);
}

void describe_all(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  real_describe_all(device, properties);
  describe(device, &properties->properties);
  for (auto* part = static_cast<VkBaseOutStructure*>(properties->pNext); part != nullptr;
       part = part->pNext) {
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES) {
      std::copy_n(properties->properties.deviceName, VK_UUID_SIZE,
                  reinterpret_cast<VkPhysicalDeviceIDProperties*>(part)->deviceUUID);
    }
  }
}

VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  static bool is_lost = false;
  is_lost = is_lost || std::filesystem::remove(own_path().replace_extension("lost"));
  return is_lost ? VK_ERROR_DEVICE_LOST : real_submit(queue, count, work, fence);
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  static bool is_full = false;
  is_full = is_full || std::filesystem::remove(own_path().replace_extension("full"));
  return is_full ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real_allocate(device, info, allocator, memory);
}

template <class Function>
PFN_vkVoidFunction wrap(PFN_vkVoidFunction theirs, Function& kept, Function ours) {
  kept = reinterpret_cast<Function>(theirs);
  return reinterpret_cast<PFN_vkVoidFunction>(ours);
}

PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
  const PFN_vkVoidFunction theirs = real_device_function(device, name);
  if (std::string_view(name) == "vkAllocateMemory") return wrap(theirs, real_allocate, allocate);
  return std::string_view(name) == "vkQueueSubmit" ? wrap(theirs, real_submit, submit) : theirs;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): Vulkan's names.
extern "C" VkResult vk_icdNegotiateLoaderICDInterfaceVersion(std::uint32_t* pVersion) {
  *pVersion = std::min(*pVersion, 5U);
  return real<PFN_vk_icdNegotiateLoaderICDInterfaceVersion>(
      "vk_icdNegotiateLoaderICDInterfaceVersion")(pVersion);
}

extern "C" PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* pName) {
  const std::string_view name = pName;
  const auto theirs = real<PFN_vkGetInstanceProcAddr>("vk_icdGetInstanceProcAddr")(instance, pName);
  if (theirs == nullptr) return nullptr;
  if (name == "vkGetPhysicalDeviceProperties") return wrap(theirs, real_describe, describe);
  if (name.starts_with("vkGetPhysicalDeviceProperties2"))
    return wrap(theirs, real_describe_all, describe_all);
  if (name == "vkGetDeviceProcAddr") return wrap(theirs, real_device_function, device_function);
  return theirs;
}
// NOLINTEND(readability-identifier-naming)
