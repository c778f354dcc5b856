#pragma once

#include "proto/control.pb.h"
#include "tensor/pool.h"

// A rank's budget is for its whole process, and only the pool can refuse anything. So the pool's
// limit is the budget less what is measured to live outside it.
namespace stagepipe {

// Keeps nothing idle: weights are allocated once.
[[nodiscard]] Pool::Options pool_options_for_loading(const proto::Load& load);

// Call it when the weights are loaded. Throws `does_not_fit` if they leave no room to run.
[[nodiscard]] Pool::Options pool_options_for_running(const proto::Load& load, const Pool& pool);

}  // namespace stagepipe
