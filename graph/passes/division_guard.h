#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace onnx {
class NodeProto;
}

namespace stagepipe {

struct Model;

// In ONNX Runtime, an integer Div or Mod by zero, or of the lowest integer by -1, kills the process
// with SIGFPE. This puts standard operators in front of each one that could meet those, which
// leave good divisors as they are and fail as a node otherwise. The graph must be sorted.
void guard_divisions(Model& model);

// If it was a guard that failed at `node` for `reason`, words for the Div or Mod that it guards.
[[nodiscard]] std::optional<std::string> guarded_division(std::string_view node,
                                                          std::string_view reason);

}  // namespace stagepipe
