#pragma once

#include "engine/admission.h"
#include "engine/embedder.h"
#include "engine/options/engine_options.h"
#include "engine/result_room.h"
#include "engine/transcriber.h"
#include "stagepipe/engine.h"
#include "text/model/text_model.h"

namespace stagepipe {

// Fronts read these, and run the model only through the Engine.
struct Engine::Parts {
  // Fetches the model if need be, and starts no rank yet.
  Parts(EngineOptions chosen, const std::stop_token& stop);

  // Runs it on the call's executor.
  void reply(const Call& call, TaskThread::Task task) {
    call.executor ? call.executor(std::move(task)) : replies.post(std::move(task));
  }

  // Throws why the model takes no text.
  [[nodiscard]] const TextModel& text() const;
  // Throws why it makes no such thing. It must have started.
  [[nodiscard]] Encoder encoder(Encoder::Task task) const;

  EngineOptions options;
  std::unique_ptr<Job> job;
  std::expected<TextModel, Error> text_model;  // Read before the plan, which counts its memory.
  std::stop_source lost;                       // For good: see Pipeline::loss.
  TaskThread replies;
  Pipeline pipeline{*job, options.pipeline, [this] { lost.request_stop(); }};
  Admission admission{pipeline, options.max_queued_requests};
  ResultRoom room{pipeline.request_pool()};
  Embedder embedder{pipeline, admission};
  Transcriber transcriber{pipeline, admission};
};

// Throws `invalid` if the model only generates. A front may ask before it decodes a request.
void check_takes_tensors(const Workload& workload);

// Not set if the call names none.
[[nodiscard]] CorrelationId sequence_of(const Call& call);

// With the call's label, priority, deadline and cancelling.
[[nodiscard]] Request request_for(const Call& call);

}  // namespace stagepipe
