#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/device.pb.h"

namespace stagepipe {

// What the user asked for.
struct DeviceChoice {
  std::string kind;  // Empty: the CPU.
  std::optional<std::uint32_t> index;

  // "cpu", "webgpu" or "webgpu:1", in any letter case. Throws `invalid`.
  [[nodiscard]] static DeviceChoice parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  auto operator<=>(const DeviceChoice&) const = default;
};

// The adapter for the `turn`th rank of a host to make that choice: without an index, they take the
// host's GPUs in turn. Throws `invalid`, and says what is missing.
[[nodiscard]] const proto::Adapter& choose_adapter(const proto::Devices& devices,
                                                   const DeviceChoice& choice, std::size_t turn);

}  // namespace stagepipe
