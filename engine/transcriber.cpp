#include "engine/transcriber.h"

#include <algorithm>
#include <ranges>

#include <spdlog/spdlog.h>

#include "audio/log_mel.h"
#include "audio/speech_windows.h"
#include "engine/parts.h"

namespace stagepipe {
namespace {

const Shape& feature_shape(const Pipeline& pipeline) {
  const std::optional<SourceEncoder>& encoder = pipeline.workload().decoding.decoder.encoder;
  if (encoder && encoder->feature_shape.size() == 3) return encoder->feature_shape;
  fail(ErrorKind::invalid, "this model's encoder does not take Whisper's input_features");
}

}  // namespace

struct Transcriber::File {
  [[nodiscard]] bool detects() const { return format.has_languages() && !asked.language; }
  // One window alone finds the language.
  [[nodiscard]] bool can_go_on() const { return !has_read_all && (!detects() || running == 0); }

  Admission::Ticket ticket;
  const SpeechFormat& format;
  Transcription asked;
  Call call;
  OnText on_text;  // Empty once it has been answered.
  std::optional<SpeechWindows> windows;
  std::optional<Value> again;  // The features of a window that was only sent for its language.
  std::vector<Tokens> texts;   // One for each window so far.
  std::size_t running = 0;
  bool has_read_all = false;
  std::stop_source over;
  std::stop_callback<std::function<void()>> cancel{call.cancel, [this] { over.request_stop(); }};
};

void Transcriber::transcribe(const SpeechFormat& format, Transcription transcription, Call call,
                             OnText on_text) {
  auto file = std::make_shared<File>(admission_.open(), format, std::move(transcription),
                                     std::move(call), std::move(on_text));
  std::optional<Error> refusal = admission_.refusal();
  ++admission_.waiting_outside;
  thread_.post([this, file = std::move(file), refusal = std::move(refusal)] {
    if (refusal) end(*file, std::unexpected(*refusal));
    waiting_.push_back(file);
    advance();
  });
}

void Transcriber::end(File& file, std::expected<std::string, Error> text) {
  if (!file.on_text) return;
  file.over.request_stop();
  if (text)
    admission_.count_success(file.call, 1, {.compute_ns = age_ns(file.call)});
  else
    admission_.count_failure(file.call, text.error());
  std::exchange(file.on_text, nullptr)(std::move(text));
}

// It reads one window at most, so that answers never wait long for this thread.
void Transcriber::advance() {
  const auto has_ended = [&](const std::shared_ptr<File>& file) {
    if (file->over.stop_requested())
      end(*file, std::unexpected(Error(ErrorKind::cancelled, "the client has left")));
    if (file->on_text && file->has_read_all && file->running == 0)
      end(*file, file->format.text_of(file->texts | std::views::join | std::ranges::to<Tokens>()));
    return !file->on_text;
  };
  std::erase_if(open_, has_ended);
  admission_.waiting_outside -= std::erase_if(waiting_, has_ended);
  if (open_.empty() && waiting_.empty()) return;

  const std::size_t most = pipeline_.plan().total_sequences() + 2;
  for (; open_.size() < most && !waiting_.empty(); --admission_.waiting_outside) {
    open_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
  const auto next = std::ranges::find_if(open_, &File::can_go_on);
  if (running_ >= most || next == open_.end()) return;
  std::rotate(next, next + 1, open_.end());
  try {
    read_window(open_.back());
  } catch (const std::exception& exception) {
    end(*open_.back(), std::unexpected(to_error(exception)));
  }
  thread_.post([this] { advance(); });
}

void Transcriber::read_window(const std::shared_ptr<File>& file) {
  if (std::optional<Value> again = std::exchange(file->again, {}))
    return send(file, *std::move(again));
  const Shape& shape = feature_shape(pipeline_);
  if (!file->windows)
    file->windows.emplace(std::move(file->asked.file), speech_rate, shape[2] * samples_per_frame);
  const std::optional<std::vector<float>> samples = file->windows->next();
  file->has_read_all = !samples;
  if (!samples || samples->empty()) return;
  Value features = make_value(DataType::fp32, shape);
  log_mel(*samples, shape[1], features.bytes.as<float>());
  send(file, std::move(features));
}

void Transcriber::send(const std::shared_ptr<File>& file, Value features) {
  const Transcription& asked = file->asked;
  // A hint or a temperature would sway the language, so with those it is found apart.
  const bool only_detects = file->detects() && (!asked.hint.empty() || asked.temperature > 0);
  Generation generation = file->format.generation(asked.language, only_detects ? "" : asked.hint,
                                                  pipeline_.workload().capacity.max_context);
  generation.features = std::move(features);
  if (only_detects) {
    generation.max_tokens = 1;
    file->again = generation.features;
  } else {
    generation.sampling.temperature = asked.temperature;
  }
  pipeline_.check(generation);
  Request terms = request_for(file->call);
  terms.client_left = file->over.get_token();
  ++running_;
  ++file->running;
  file->texts.emplace_back();
  pipeline_.generate(
      std::move(generation), terms,
      [this, file, window = file->texts.size() - 1](std::expected<NewToken, Error> event) {
        thread_.post(
            [this, file, window, event = std::move(event)] { take(*file, window, event); });
      });
}

void Transcriber::take(File& file, std::size_t window,
                       const std::expected<NewToken, Error>& event) {
  const bool is_last = !event || event->finish != Finish::not_yet;
  if (is_last) {
    --running_;
    --file.running;
  }
  if (!event) {
    end(file, std::unexpected(event.error()));
    if (event.error().kind() == ErrorKind::draining) {  // None of them would fare better.
      for (const auto& other : waiting_) end(*other, std::unexpected(event.error()));
    }
    return advance();
  }
  Tokens& text = file.texts[window];
  admission_.count_token(file.call, window == 0 && text.empty());
  text.push_back(event->token);
  if (file.detects()) file.asked.language = event->token;
  if (event->finish == Finish::length && text.size() > 1)
    spdlog::warn("the text of a window of audio has filled the context, and may lack its end");
  if (is_last || text.size() == 1) advance();
}

}  // namespace stagepipe
