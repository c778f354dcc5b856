#pragma once

#include "graph/passes/fixed_inputs.h"
#include "model/model.h"

namespace stagepipe {

// Makes a stored model ready to be cut, with its `operators`.
[[nodiscard]] Model prepare_model(Model stored, const FixedInputs& fixed = {});

}  // namespace stagepipe
