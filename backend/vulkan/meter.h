#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace stagepipe {

// What a process shares with its Vulkan layer. The WebGPU provider cannot be told which GPU to
// take, counts no memory, and only logs a lost device; the layer lies under it and does all three.
struct VulkanMeter {
  static constexpr const char* layer_name = "VK_LAYER_STAGEPIPE_meter";
  static constexpr const char* symbol = "stagepipe_vulkan_meter";
  static constexpr std::uint32_t max_adapters = 64;  // On one host. Further ones are not seen.

  // Set before the provider starts.
  bool is_on = false;  // Until then, the layer shows every adapter.
  std::array<std::uint8_t, 16> adapter_id{};
  std::uint64_t limit_bytes = 0;  // An allocation past it fails. 0: none.

  // Of the device's own memory.
  std::atomic<std::uint64_t> used_bytes = 0;
  std::atomic<std::uint64_t> peak_bytes = 0;
  std::atomic<bool> was_refused = false;        // By the limit, or by the driver.
  std::atomic<std::uint64_t> copied_bytes = 0;  // To it, from it, and within it.
  std::atomic<std::uint32_t> open_devices = 0;
  std::atomic<bool> is_lost = false;
};

}  // namespace stagepipe
