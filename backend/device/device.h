#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/device/providers.h"
#include "backend/ort/ort_api.h"
#include "proto/program.pb.h"
#include "tensor/value.h"

namespace stagepipe {

struct VulkanMeter;

// A rank's GPU, opened. A process has one at a time, which must outlive its sessions and tensors.
// Once all those are gone, so is everything that it held.
class Device {
 public:
  // Throws `invalid` unless it computes.
  explicit Device(proto::DeviceShare share);

  void add_to(Ort::SessionOptions& options);

  // For a PagedAttention: its keys or its values. Not all drivers run the provider's shaders
  // rightly, so the first of each form is tried against a plain loop. Throws `invalid` if it fails.
  [[nodiscard]] Ort::Value make_cache(const proto::DeviceAttention& attention, std::size_t blocks);

  [[nodiscard]] Ort::Value upload(const Value& value);
  // It waits for all the work that the device has been given.
  [[nodiscard]] static Ort::Value download(const Ort::Value& tensor, OrtAllocator* host);

  // Whether it has been refused memory. From then on, nothing that it computes can be trusted.
  [[nodiscard]] bool is_exhausted() const;
  [[nodiscard]] bool is_lost() const;

 private:
  [[nodiscard]] Ort::Session open(const std::string& model);
  void try_attention(const proto::DeviceAttention& attention);

  proto::DeviceShare share_;
  OpenProvider provider_;
  VulkanMeter* meter_ = nullptr;  // Only Vulkan's devices have one.
  Ort::Session anchor_{nullptr};  // The provider closes the device with its last session.
  Ort::Allocator allocator_{nullptr};
  std::vector<std::string> tried_forms_;
};

// The names of the nodes that run on the CPU, in a session whose options a Device was added to.
[[nodiscard]] std::vector<std::string> nodes_on_cpu(const Ort::Session& session);

}  // namespace stagepipe
