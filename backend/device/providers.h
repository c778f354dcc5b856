#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/device.pb.h"

struct OrtMemoryInfo;
struct OrtSessionOptions;

namespace stagepipe {

// The kinds of device that one of ONNX Runtime's execution providers can run a step on.
[[nodiscard]] std::vector<std::string> device_kinds();

// This host's, of every kind; and what each kind lacks. It loads their drivers.
[[nodiscard]] proto::Devices list_devices();

// "webgpu:0 (NAME)", which says so if it is software.
[[nodiscard]] std::string describe_adapter(const proto::Adapter& adapter);

// Makes the session give its nodes to that adapter's provider, and those that it declines to the
// CPU. Returns where that provider's tensors lie.
const OrtMemoryInfo* add_provider(const proto::Adapter& adapter, OrtSessionOptions* options);

}  // namespace stagepipe
