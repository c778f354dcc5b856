#pragma once

#include "server/http/form.h"
#include "server/openai/fields.h"
#include "stagepipe/engine.h"

namespace stagepipe {

struct AudioForm {
  // Throws `invalid`.
  explicit AudioForm(const std::vector<FormField>& form);

  std::optional<Buffer> file;
  boost::json::value others = boost::json::object();  // As strings. Empty ones are left out.
};

// The model must transcribe. Either throws, or moves `respond` on.
void start_transcription(Engine& engine, Fields& fields, Buffer file, Call call, Respond& respond);

}  // namespace stagepipe
