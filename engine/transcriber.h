#pragma once

#include "base/task_thread.h"
#include "engine/admission.h"
#include "text/model/speech_format.h"

namespace stagepipe {

struct Transcription {
  Buffer file;
  std::optional<Token> language;  // By default, the one that its first window is in.
  std::string hint;               // See SpeechFormat::generation.
  double temperature = 0;
};

// Turns sound files into text: each is one call, and a generation for each of its windows. A file
// is decoded only a few windows ahead, on a thread of the transcriber's. Thread-safe.
class Transcriber {
 public:
  // It runs on that thread, and must not block.
  using OnText = std::move_only_function<void(std::expected<std::string, Error>)>;

  Transcriber(Pipeline& pipeline, Admission& admission)
      : pipeline_(pipeline), admission_(admission) {}

  // The model must take features, and `format` outlive the call.
  void transcribe(const SpeechFormat& format, Transcription transcription, Call call,
                  OnText on_text);

 private:
  struct Open;

  void advance(const std::shared_ptr<Open>& open);
  void send_window(const std::shared_ptr<Open>& open, std::span<const float> samples);
  void end(Open& open, std::expected<std::string, Error> text);

  Pipeline& pipeline_;
  Admission& admission_;
  TaskThread thread_;
};

}  // namespace stagepipe
