#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/passes/packing/trials.h"

namespace stagepipe {

struct Factor {
  std::string name;
  bool divides = false;
};

// If `node` scales a value with content by another, notes that one and returns the first.
std::optional<std::string> take_factor(const Trials& trials, const onnx::NodeProto& node,
                                       std::vector<Factor>& factors);

// The cache that has these as its input and output. Null if there is none.
[[nodiscard]] const Decoder::Cache* find_cache(const Trials& trials, const std::string& past,
                                               const std::string& present);

enum class CacheLayout : std::uint8_t {
  by_head,     // [1, heads, keys, size]
  transposed,  // [1, heads, size, keys]
  by_token,    // [1, keys, heads × size]
};

// A value that is a whole extended cache or a source's, with each head perhaps repeated for its
// group.
struct CacheView {
  const Decoder::Cache* cache = nullptr;
  std::string added;  // The new tokens' part, as [1, heads, tokens, size]. A source's has none.
  std::vector<Factor> factors;
};

// Follows each element from the cache's Concat, or its input, to `name`. Declines unless all end
// where `layout` has them.
[[nodiscard]] CacheView trace_cache(const Trials& trials, const std::string& name,
                                    CacheLayout layout);

}  // namespace stagepipe
