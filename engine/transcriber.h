#pragma once

#include <deque>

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

// Turns sound files into text: each is one call, and a generation for each of its windows. It opens
// only as many files, and decodes only as many windows, as keep the ranks busy. Thread-safe.
class Transcriber {
 public:
  // It runs on a thread of the transcriber's, and must not block.
  using OnText = std::move_only_function<void(std::expected<std::string, Error>)>;

  Transcriber(Pipeline& pipeline, Admission& admission)
      : pipeline_(pipeline), admission_(admission) {}

  // The model must take features, and `format` outlive the call.
  void transcribe(const SpeechFormat& format, Transcription transcription, Call call,
                  OnText on_text);

 private:
  struct File;
  using Files = std::deque<std::shared_ptr<File>>;

  void advance();
  void read_window(const std::shared_ptr<File>& file);
  void send(const std::shared_ptr<File>& file, Value features);
  void take(File& file, std::size_t window, const std::expected<NewToken, Error>& event);
  void end(File& file, std::expected<std::string, Error> text);

  Pipeline& pipeline_;
  Admission& admission_;

  // For `thread_` alone.
  Files waiting_;
  Files open_;               // They take turns.
  std::size_t running_ = 0;  // Windows.
  TaskThread thread_;
};

}  // namespace stagepipe
