#pragma once

#include <string>
#include <vector>

namespace stagepipe {

using Row = std::vector<std::string>;

// Every column but the last holds numbers, and is aligned to the right.
[[nodiscard]] std::string align(const std::vector<Row>& rows);

[[nodiscard]] std::string format_seconds(double seconds);

}  // namespace stagepipe
