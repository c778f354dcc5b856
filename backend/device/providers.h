#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/device.pb.h"

struct OrtEpDevice;
struct OrtMemoryInfo;
struct OrtSessionOptions;

namespace stagepipe {

// The kinds of device that one of ONNX Runtime's execution providers can run a segment on.
[[nodiscard]] std::vector<std::string> device_kinds();

// This host's, of every kind; and what each kind lacks. It loads their drivers.
[[nodiscard]] proto::Devices list_devices();

// "webgpu:0 (NAME)", which says so if it is software.
[[nodiscard]] std::string describe_adapter(const proto::Adapter& adapter);

// The provider of one kind, for as long as this lives. Closing it lets go of its device. A process
// has one of a kind at a time.
class OpenProvider {
 public:
  // Throws `invalid`, and says what to install.
  explicit OpenProvider(const std::string& kind);
  ~OpenProvider();
  OpenProvider(const OpenProvider&) = delete;
  OpenProvider& operator=(const OpenProvider&) = delete;

  [[nodiscard]] const std::vector<const OrtEpDevice*>& devices() const { return devices_; }

  // The session then gives its nodes to that adapter, and those that it declines to the CPU.
  void add_to(OrtSessionOptions* options, const proto::Adapter& adapter) const;

  // Where that adapter's tensors lie.
  [[nodiscard]] const OrtMemoryInfo* memory(const proto::Adapter& adapter) const;

 private:
  [[nodiscard]] const OrtEpDevice* device_of(const proto::Adapter& adapter) const;

  std::string kind_;
  std::vector<const OrtEpDevice*> devices_;
};

}  // namespace stagepipe
