#include "audio/recording.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <sndfile.h>
#include <soxr.h>

#include "base/error.h"

namespace stagepipe {
namespace {

struct MemoryFile {
  static MemoryFile& at(void* self) { return *static_cast<MemoryFile*>(self); }
  [[nodiscard]] sf_count_t size() const { return static_cast<sf_count_t>(bytes.size()); }

  Buffer bytes;
  sf_count_t place = 0;
  SF_VIRTUAL_IO calls{
      .get_filelen = [](void* self) { return at(self).size(); },
      .seek =
          [](sf_count_t offset, int from, void* self) {
            MemoryFile& file = at(self);
            const sf_count_t base = from == SEEK_CUR ? file.place : 0;
            return file.place = std::clamp(std::clamp(offset, -file.size(), file.size()) +
                                               (from == SEEK_END ? file.size() : base),
                                           sf_count_t{0}, file.size());
          },
      .read =
          [](void* to, sf_count_t count, void* self) {
            MemoryFile& file = at(self);
            count = std::clamp(count, sf_count_t{0}, file.size() - file.place);
            std::copy_n(file.bytes.data() + file.place, count, static_cast<std::byte*>(to));
            file.place += count;
            return count;
          },
      .tell = [](void* self) { return at(self).place; }};
};

}  // namespace

struct Recording::State {
  void check_length(sf_count_t frames) const {
    if (frames / form.samplerate < sf_count_t{3600} * max_hours) return;
    fail(ErrorKind::does_not_fit, "the audio must be shorter than {} hours; send it in parts",
         max_hours);
  }

  [[nodiscard]] bool is(int format) const { return (form.format & SF_FORMAT_TYPEMASK) == format; }

  // libsndfile stops where the first header says, or by an MP3's first rate if it has none.
  void check_is_all_read() const {
    constexpr std::size_t small_tags = 4096;
    const std::string_view rest = file.bytes.text().substr(file.place);
    if ((!is(SF_FORMAT_MPEG) && !is(SF_FORMAT_OGG)) || rest.size() < small_tags ||
        rest.substr(0, small_tags).contains("APETAGEX"))
      return;
    fail(ErrorKind::invalid,
         "the audio goes on for {} bytes past the length that its header gives, as in files that "
         "were joined or streamed; convert it with ffmpeg",
         rest.size());
  }

  // A twentieth of a second or less, with its channels mixed.
  std::vector<float> read() {
    const std::size_t channels = form.channels;
    const int wanted = std::clamp(form.samplerate / 20, 1, 4096);
    std::vector<float> frames(wanted * channels);
    const sf_count_t count = sf_readf_float(sound.get(), frames.data(), wanted);
    if (sf_error(sound.get()) != SF_ERR_NO_ERROR)
      fail(ErrorKind::invalid, "the audio file is damaged: {}", sf_strerror(sound.get()));
    check_length(frames_read += count);
    if (count == 0) check_is_all_read();
    for (sf_count_t frame = 0; frame < count; ++frame) {
      const auto own = std::span(frames).subspan(frame * channels, channels);
      frames[frame] = std::reduce(own.begin(), own.end()) / static_cast<float>(channels);
      if (!(std::abs(frames[frame]) < 1e10F))
        fail(ErrorKind::invalid, "the audio has a sample that is NaN, or far out of range");
    }
    frames.resize(count);
    return frames;
  }

  MemoryFile file;
  SF_INFO form{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound{
      sf_open_virtual(&file.calls, SFM_READ, &form, &file), sf_close};
  std::unique_ptr<soxr, void (*)(soxr_t)> resampler{nullptr, soxr_delete};
  sf_count_t frames_read = 0;
};

Recording::Recording(Buffer file, int rate)
    : state_(std::make_unique<State>(MemoryFile{std::move(file)})) {
  if (!state_->sound) {
    fail(
        ErrorKind::invalid,
        "the audio cannot be read; send WAV, FLAC, MP3 or Ogg, to which ffmpeg converts others: {}",
        sf_strerror(nullptr));
  }
  const SF_INFO& form = state_->form;
  if (form.samplerate < 1 || form.samplerate > max_rate)
    fail(ErrorKind::invalid, "the audio's rate is {} Hz, and may be {} at most", form.samplerate,
         max_rate);
  // A stream does not say, and an MP3's may be a guess.
  if (form.frames != SF_COUNT_MAX && !state_->is(SF_FORMAT_MPEG)) state_->check_length(form.frames);
  soxr_error_t error = nullptr;
  state_->resampler.reset(soxr_create(form.samplerate, rate, 1, &error, nullptr, nullptr, nullptr));
  if (error != nullptr) fail(ErrorKind::failed, "the audio cannot be resampled: {}", error);
}

Recording::~Recording() = default;

void Recording::fill(std::vector<float>& samples, std::size_t count) {
  constexpr std::size_t room = 8192;
  std::vector<float> made(room);
  for (bool has_ended = false; samples.size() < count && !has_ended;) {
    const std::vector<float> frames = state_->read();
    has_ended = frames.empty();
    std::span<const float> rest = frames;
    for (std::size_t done = room; done == room || !rest.empty();) {
      std::size_t used = 0;
      if (const soxr_error_t error =
              soxr_process(state_->resampler.get(), has_ended ? nullptr : rest.data(), rest.size(),
                           &used, made.data(), room, &done))
        fail(ErrorKind::failed, "the audio cannot be resampled: {}", error);
      rest = rest.subspan(used);
      samples.append_range(std::span(made).first(done));
    }
  }
}

}  // namespace stagepipe
