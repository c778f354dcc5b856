#pragma once

#include <string>
#include <vector>

namespace stagepipe {

// `label="…"` for Graphviz, in which any text stays text. A long line keeps only its end.
[[nodiscard]] std::string dot_label(const std::vector<std::string>& lines);

}  // namespace stagepipe
