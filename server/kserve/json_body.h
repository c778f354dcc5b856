#pragma once

#include <simdjson.h>

#include "tensor/buffer.h"

namespace stagepipe {

// For small bodies. `body` must come from a Pool, for its padding. Throws `invalid`.
[[nodiscard]] simdjson::dom::object parse_object(simdjson::dom::parser& parser, const Buffer& body);

// Whether a request for the repository's index wants only the models that are ready.
[[nodiscard]] bool wants_only_ready(const Buffer& body);

// The names of the parameters in a request to load a model.
[[nodiscard]] std::vector<std::string> parameter_names(const Buffer& body);

}  // namespace stagepipe
