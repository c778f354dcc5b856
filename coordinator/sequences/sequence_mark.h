#pragma once

#include "base/correlation_id.h"

namespace stagepipe {

// What a client says of a request's place in a sequence.
struct SequenceMark {
  CorrelationId id;
  bool start = false;
  bool end = false;
};

}  // namespace stagepipe
