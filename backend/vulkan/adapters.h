#pragma once

#include <vector>

#include "backend/vulkan/meter.h"
#include "proto/device.pb.h"

namespace stagepipe {

// Makes Vulkan's loader bring in our layer. It sets variables, so a process that may compute calls
// it before it starts other threads; and one that starts ranks does not, lest they inherit them.
void prepare_vulkan();

// Whether the user lets a driver that runs on the CPU stand in for a GPU.
[[nodiscard]] bool allows_software_adapter();

// Discrete GPUs first, and software last. It loads the drivers.
[[nodiscard]] std::vector<proto::Adapter> list_vulkan_adapters();

[[nodiscard]] VulkanMeter& vulkan_meter();

}  // namespace stagepipe
