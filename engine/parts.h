#pragma once

#include "engine/admission.h"
#include "engine/options/engine_options.h"
#include "engine/result_room.h"
#include "stagepipe/engine.h"

namespace stagepipe {

// Fronts read these, and run the model only through the Engine.
struct Engine::Parts {
  // Fetches the model if need be, and starts no rank yet.
  Parts(EngineOptions chosen, const std::stop_token& stop);

  // Runs it on the call's executor.
  void reply(const Call& call, TaskThread::Task task) {
    call.executor ? call.executor(std::move(task)) : replies.post(std::move(task));
  }

  EngineOptions options;
  std::unique_ptr<Job> job;
  std::stop_source lost;  // For good: see Pipeline::loss.
  TaskThread replies;
  Pipeline pipeline{*job, options.pipeline, [this] { lost.request_stop(); }};
  Admission admission{pipeline, options.max_queued_requests};
  ResultRoom room{pipeline.request_pool()};
};

// Throws `invalid` if the model only generates. A front may ask before it decodes a request.
void check_takes_tensors(const Workload& workload);

// With the call's label, priority, deadline and cancelling.
[[nodiscard]] Request request_for(const Call& call);

}  // namespace stagepipe
