"""/v1/audio/transcriptions, on a generated model that hears two seconds at a time."""

import os
import signal
import struct

import numpy as np
import openai
import pytest

import tokenizer_files as files
from decoding import EncoderDecoderLoop
from encoder_decoders import BANDS, FRAMES, EncoderDecoder
from generating import GENERATE, metric
from harness import call, concurrently, eventually, receive, send, stopped
from server import Server
from sounds import converted, read_wave, save_wave
from text_models import client_of, save_json, tokenizer_in

ROUTE = "/v1/audio/transcriptions"
SPECIAL = "endoftext startoftranscript en de fr translate transcribe startofprev notimestamps"
CONTEXT = 24


class Whisper:
    """The folder, and what its export's own loop makes of some samples."""

    def __init__(self, folder):
        added = [files.added(f"<|{name}|>", "special") for name in SPECIAL.split()]
        content = files.llama_3([*files.SPECIAL, *added])
        self.ids = {each["content"][2:-2]: each["id"] for each in content["added_tokens"]}
        self.folder = EncoderDecoder(self.ids["notimestamps"] + 1, hears=True).save(folder)
        save_json(folder, tokenizer=content)
        self.tokenizer = tokenizer_in(folder)
        letters = {
            self.tokenizer.encode(letter, add_special_tokens=False).ids[0]
            for letter in "abcdefghijklm"
        }
        self.suppressed = sorted(set(range(self.ids["notimestamps"] + 1)) - letters)
        self.not_first = sorted(letters)[:6]
        settings = {"suppress_tokens": self.suppressed, "begin_suppress_tokens": self.not_first}
        save_json(folder, generation_config=settings)
        self.loop = EncoderDecoderLoop(folder)

    def language_of(self, samples):
        logits = next(self.loop.steps(log_mel(samples), [self.ids["startoftranscript"]]))
        return max(("en", "de", "fr"), key=lambda code: logits[self.ids[code]])

    def text_of(self, samples, language, hint=()):
        names = ("startoftranscript", language, "transcribe", "notimestamps")
        start, tokens = [*hint, *(self.ids[name] for name in names)], []
        steps = self.loop.steps(log_mel(samples), start)
        while len(start) + len(tokens) < CONTEXT:
            logits = steps.send(tokens[-1] if tokens else None).copy()
            logits[self.suppressed + ([] if tokens else self.not_first)] = -np.inf
            tokens.append(int(logits.argmax()))
        return self.tokenizer.decode(tokens)


def log_mel(samples):
    padded = np.pad(np.pad(samples, (0, 160 * FRAMES - len(samples))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:FRAMES]
    powers = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), BANDS + 2)
    hertz = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    corners = np.lib.stride_tricks.sliding_window_view(hertz, 3)
    filters = [np.interp(40 * np.arange(201), c, [0, 2 / (c[2] - c[0]), 0]) for c in corners]
    levels = np.log10(np.maximum(np.array(filters) @ powers.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype("f4")


def tones(seconds, rate=16000, seed=0):
    """The same sound at any rate."""
    time, random = np.arange(int(seconds * rate)) / rate, np.random.default_rng(seed)
    waves = [
        np.sin(2 * np.pi * pitch * time) * (1.2 + np.sin(beat * time))
        for pitch, beat in zip(np.geomspace(100, 6500, 24), random.uniform(3, 20, 24), strict=True)
    ]
    return 0.015 * np.sum(waves, 0) * np.sin(np.pi * time / seconds) ** 0.5


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def server(model):
    with Server(model.folder, "--max-context", CONTEXT, ranks=2) as running:
        yield running


def transcribe(server, file, **fields):
    reply = client_of(server).audio.transcriptions.create(model="m", file=file, **fields)
    return reply if isinstance(reply, str) else reply.text


def test_the_text_of_the_exports_own_loop(model, server, tmp_path):
    waves = [
        save_wave(tmp_path / f"{i}.wav", tones(0.2 * (i + 1), seed=i), 16000) for i in range(9)
    ]
    sounds = [read_wave(wave)[0] for wave in waves]
    wanted = [model.text_of(each, model.language_of(each)) for each in sounds]
    assert len(set(wanted)) > 3
    assert concurrently(lambda wave: transcribe(server, wave), waves, 9) == wanted
    for typed, code in (("de", "de"), (" FR-ca", "fr")):
        text = transcribe(server, waves[5], language=typed, response_format="text")
        assert text == model.text_of(sounds[5], code) + "\n"
    hint = [model.ids["startofprev"], *model.tokenizer.encode(" ab", add_special_tokens=False).ids]
    assert transcribe(server, waves[5], language="en", prompt="ab") == model.text_of(
        sounds[5], "en", hint
    )
    for wave, sound in zip(waves, sounds, strict=True):  # The hint does not choose the language.
        wanted_text = model.text_of(sound, model.language_of(sound), hint)
        assert transcribe(server, wave, prompt="ab") == wanted_text
    assert server.get("/v1/models/m")["routes"] == [ROUTE]


def test_any_rate_channels_and_format(model, server, tmp_path):
    wanted = model.text_of(tones(1.5), "en")
    for rate, spread in ((22050, [1]), (48000, [2, 0]), (96000, [0, 0.5, 1, 1, 1.5, 2])):
        wave = save_wave(tmp_path / "sound.wav", tones(1.5, rate)[:, None] * spread, rate)
        for file in (wave, converted(wave, ".flac")):
            assert transcribe(server, file, language="en") == wanted
    wave = save_wave(tmp_path / "sound.wav", tones(1.5), 16000)
    for suffix in (".ogg", ".opus", ".mp3"):
        lossy = converted(wave, suffix)
        heard = read_wave(converted(lossy, ".back.wav", "-pcm16"))[0]
        assert transcribe(server, lossy, language="en") == model.text_of(heard, "en")


def test_long_audio_is_cut_at_its_pauses_and_outlives_a_rank(model, tmp_path):
    pause = np.zeros(1600)
    parts = [np.concatenate([pause, tones(1.4 + i % 3 / 8, seed=i), pause]) for i in range(7)]
    wave = save_wave(tmp_path / "long.wav", np.concatenate(parts), 16000)
    with Server(model.folder, "--max-context", CONTEXT, ranks=2) as server:
        whole = transcribe(server, wave)
        language = model.language_of(parts[0])
        assert whole == "".join(model.text_of(part, language) for part in parts)
        victim = server.ranks()[1]["pid"]
        os.kill(victim, signal.SIGSTOP)

        def ask_or_kill(asks):
            if asks:
                return transcribe(server, wave)
            eventually(lambda: metric(server, "stagepipe_generations_running") == 1)
            return os.kill(victim, signal.SIGKILL)

        assert concurrently(ask_or_kill, [True, False], 2)[0] == whole


def form(**fields):
    parts = (
        b'--x\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % (name.encode(), value)
        for name, value in fields.items()
    )
    return b"".join(parts) + b"--x--", {"Content-Type": 'multipart/form-data; boundary="x"'}


def test_a_client_that_leaves_frees_its_places(server, tmp_path):
    wave = save_wave(tmp_path / "long.wav", np.tile(tones(1), 100), 16000).read_bytes()
    with stopped(server.ranks()[1]["pid"]):
        connection = send(server, "POST", ROUTE, *form(file=wave, language=b"en"))
        eventually(lambda: metric(server, "stagepipe_generations_running") == 16)
        connection.close()
        eventually(lambda: metric(server, "stagepipe_generations_running") == 0)


def test_silent_windows_are_left_out(server, tmp_path):
    assert transcribe(server, save_wave(tmp_path / "quiet.wav", np.zeros(160000), 16000)) == ""


def test_more_files_than_places_all_end_before_a_stop(model, tmp_path):
    wave = save_wave(tmp_path / "long.wav", np.tile(tones(1.5), 4), 16000)
    request = form(file=wave.read_bytes())
    with Server(model.folder, "--max-context", CONTEXT, "--max-sequences", 2, ranks=2) as server:
        wanted = transcribe(server, wave)
        with stopped(server.ranks()[1]["pid"]):
            connections = [send(server, "POST", ROUTE, *request) for _ in range(12)]
            eventually(lambda: metric(server, "nv_inference_pending_request_count") == 10)
            server.process.terminate()
        assert [receive(each) for each in connections] == 12 * [(200, {"text": wanted})]
        assert server.process.wait(60) == 0


def test_bad_requests_name_their_cause(server, tmp_path):
    wave = save_wave(tmp_path / "sound.wav", tones(1), 16000)
    good = wave.read_bytes()
    floats = bytearray(good[:44] + np.full(100, np.nan, "<f4").tobytes())
    struct.pack_into("<HHIIHH", floats, 20, 3, 1, 16000, 64000, 4, 32)
    slow = save_wave(tmp_path / "slow.wav", np.zeros(15000), 1).read_bytes()
    empty = save_wave(tmp_path / "empty.wav", np.zeros(0), 16000).read_bytes()
    body, headers = form(file=good)
    for request, wanted, cause in [
        (form(file=b"ftyp" * 100), 400, "WAV, FLAC, MP3 or Ogg"),
        (form(file=b""), 400, "cannot be read"),
        (form(file=empty), 400, "no samples"),
        (form(file=bytes(floats)), 400, "NaN"),
        (form(file=converted(wave, ".flac").read_bytes()[:-2000]), 400, "damaged"),
        (form(file=9 * converted(wave, ".mp3").read_bytes()), 400, "joined or streamed"),
        (form(file=slow), 413, "4 hours"),
        (form(language=b"en"), 400, "file is missing"),
        (form(file=good, language=b"translate"), 400, "not a language"),
        (form(file=good, response_format=b"srt"), 400, "json or text"),
        (form(file=good, temperature=b"nan"), 400, "temperature"),
        (form(file=good, diarize=b"1"), 400, "diarize"),
        (form(file=good, model=b"other"), 404, "other"),
        ((body[:-20], headers), 400, "cut short"),
        ((b"{}", {}), 400, "multipart/form-data"),
    ]:
        status, reply = call(server, "POST", ROUTE, *request)
        assert (status, cause in reply["error"]["message"]) == (wanted, True), reply
    assert ROUTE in call(server, "POST", GENERATE, {"input_ids": [1]})[1]["error"]
    with pytest.raises(openai.BadRequestError, match=ROUTE):
        client_of(server).completions.create(model="m", prompt="Hello")
