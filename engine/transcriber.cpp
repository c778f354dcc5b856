#include "engine/transcriber.h"

#include <ranges>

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

// Only the transcriber's thread changes it.
struct Transcriber::Open {
  Admission::Ticket ticket;
  const SpeechFormat& format;
  Transcription asked;
  Call call;
  OnText on_text;  // Empty once it has been answered.
  std::optional<SpeechWindows> windows;
  std::vector<Tokens> texts;  // One for each window so far.
  std::size_t running = 0;
  bool has_read_all = false;
  std::stop_source over;
  std::stop_callback<std::function<void()>> cancel{call.cancel, [this] { over.request_stop(); }};
};

void Transcriber::transcribe(const SpeechFormat& format, Transcription transcription, Call call,
                             OnText on_text) {
  auto open = std::make_shared<Open>(admission_.open(), format, std::move(transcription),
                                     std::move(call), std::move(on_text));
  std::optional<Error> refusal = admission_.refusal();
  ++admission_.waiting_outside;
  thread_.post([this, open = std::move(open), refusal = std::move(refusal)] {
    --admission_.waiting_outside;
    refusal ? end(*open, std::unexpected(*refusal)) : advance(open);
  });
}

void Transcriber::end(Open& open, std::expected<std::string, Error> text) {
  if (!open.on_text) return;
  open.over.request_stop();
  open.windows.reset();
  if (text)
    admission_.count_success(open.call, 1, {.compute_ns = age_ns(open.call)});
  else
    admission_.count_failure(open.call, text.error());
  std::exchange(open.on_text, nullptr)(std::move(text));
}

// One long file can fill all places, but one window alone finds the language.
void Transcriber::advance(const std::shared_ptr<Open>& open) try {
  if (!open->on_text) return;
  if (open->over.stop_requested()) fail(ErrorKind::cancelled, "the client has left");
  if (!open->windows) {
    open->windows.emplace(std::move(open->asked.file), speech_rate,
                          feature_shape(pipeline_).back() * samples_per_frame);
  }
  const bool detects = open->format.has_languages() && !open->asked.language;
  const std::size_t most = detects ? 1 : std::min(pipeline_.workload().capacity.max_sequences, 16U);
  if (!open->has_read_all && open->running < most) {
    const std::optional<std::vector<float>> samples = open->windows->next();
    open->has_read_all = !samples;
    if (samples) send_window(open, *samples);
    return thread_.post([this, open] { advance(open); });  // Other files take turns.
  }
  if (open->running == 0)
    end(*open, open->format.text_of(open->texts | std::views::join | std::ranges::to<Tokens>()));
} catch (const std::exception& exception) {
  end(*open, std::unexpected(to_error(exception)));
}

void Transcriber::send_window(const std::shared_ptr<Open>& open, std::span<const float> samples) {
  Generation generation = open->format.generation(open->asked.language, open->asked.hint,
                                                  pipeline_.workload().capacity.max_context);
  generation.sampling.temperature = open->asked.temperature;
  const Shape& shape = feature_shape(pipeline_);
  try {
    generation.features = {DataType::fp32, shape,
                           pipeline_.request_pool().allocate(shape[1] * shape[2] * sizeof(float))};
  } catch (const std::exception&) {
    fail(ErrorKind::overloaded,
         "the queue has no room for the audio's features; try again, or raise --max-queued-bytes");
  }
  log_mel(samples, shape[1], generation.features.bytes.as<float>());
  pipeline_.check(generation);
  Request terms = request_for(open->call);
  terms.client_left = open->over.get_token();
  ++open->running;
  open->texts.emplace_back();
  pipeline_.generate(
      std::move(generation), terms,
      [this, open, index = open->texts.size() - 1](std::expected<NewToken, Error> event) {
        thread_.post([this, open, index, event = std::move(event)] {
          if (!event) return end(*open, std::unexpected(event.error()));
          Tokens& text = open->texts[index];
          admission_.count_token(open->call, index == 0 && text.empty());
          text.push_back(event->token);
          if (!open->asked.language) open->asked.language = event->token;
          if (event->finish != Finish::not_yet) --open->running;
          if (text.size() == 1 || event->finish != Finish::not_yet) advance(open);
        });
      });
}

}  // namespace stagepipe
