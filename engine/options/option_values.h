#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "graph/input_shapes.h"
#include "graph/kinds/state.h"
#include "graph/passes/fixed_inputs.h"
#include "partitioner/devices.h"

// The text of options, as people type it. Each throws `invalid`, showing the right form.
namespace stagepipe {

// "2g" or "1GiB, 512MiB, 0".
[[nodiscard]] std::vector<std::uint64_t> parse_budgets(std::string_view text);
[[nodiscard]] std::vector<DeviceChoice> parse_devices(std::string_view text);

// "batch=4", or several with commas.
void add_dimensions(std::string_view text, InputSizes& choices);

// "image=1x3x224x224" or "image=[1, 3, 224, 224]"; "scale=" is a scalar.
void add_shape(std::string_view text, InputSizes& choices);

// "use_cache=false" or "steps=4".
void add_fixed_input(std::string_view text, FixedInputs& fixed);

// "1,2,4".
[[nodiscard]] std::vector<std::uint32_t> parse_rank_counts(std::string_view text);

// "h=h_next".
[[nodiscard]] StateNames parse_state_pair(std::string_view text);

}  // namespace stagepipe
