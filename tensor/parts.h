#pragma once

#include <string>
#include <string_view>

#include "tensor/value.h"

// A model's input or output that is not a tensor. Callers see its tensors under longer names:
// a sequence as NAME/0, NAME/1, …; a map as NAME/keys and NAME/values; an optional as what it
// holds, or as nothing. In a frame, it is one Value of type `parts`.
namespace stagepipe {

[[nodiscard]] bool is_part_of(std::string_view part, std::string_view name);

// Each part's name is what follows NAME, such as "/0".
[[nodiscard]] Value pack_parts(const NamedValues& parts, Pool& pool);

// Removes the parts of `name` from `values` and packs them; but a tensor named just `name` stays
// itself.
[[nodiscard]] Value gather_parts(const std::string& name, NamedValues& values, Pool& pool);

// A tensor's only part is itself.
[[nodiscard]] NamedValues unpack_parts(const std::string& name, const Value& value);

}  // namespace stagepipe
