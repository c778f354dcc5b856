#pragma once

#include <functional>

#include "cli/terminal/interrupts.h"
#include "engine/launch.h"
#include "engine/parts.h"

namespace stagepipe {

// Calls `work` with an engine that has not started, and returns its exit status. Under plain
// mpirun, all processes but the first work as ranks instead.
inline int with_engine(EngineOptions options,
                       const std::function<int(Engine&, Interrupts&)>& work) {
  if (work_as_rank_under_mpirun()) return 0;
  Interrupts interrupts;
  Engine engine(std::make_unique<Engine::Parts>(std::move(options), interrupts.drain()));
  return work(engine, interrupts);
}

}  // namespace stagepipe
