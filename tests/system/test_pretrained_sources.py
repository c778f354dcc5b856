"""Pretrained encoder-decoders give the text that Transformers gives greedily."""

import os
import shutil
import signal

import numpy as np
import pytest

from exports import language_model, language_peer
from generating import assert_within_estimates, metric
from harness import concurrently, eventually
from server import Server
from sounds import converted, read_wave, save_wave, spoken
from text_models import client_of
from zoo import download

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

TASKS = [
    "Translate English to German: The house is wonderful, and the garden is green.",
    "Translate English to French: I would like a cup of coffee.",
    "What is the capital of France?",
    "Summarize: " + "The committee met on Monday and agreed to build a new bridge. " * 55,
    "Write a sentence about a dog.",
    "Is this review positive or negative? The film was dull.",
    "Continue the story: Once upon a time",
    "Translate English to Romanian: Good morning",
    "a",
]
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "Please call me tomorrow morning before nine.",
    "We went to the market and bought some apples.",
]


def folder_of(name):
    download("openai/whisper-tiny", "config.json")
    return language_model(f"{name}-optimum")


def test_flan_t5():
    folder = folder_of("flan_t5_small")
    with language_peer("source", "transformers", "flan_t5_small") as ask:
        wanted = ask({"sources": TASKS, "batch": 1})["texts"]
    with Server(folder, ranks=2) as server:
        create = client_of(server).completions.create
        replies = concurrently(
            lambda task: create(model="m", prompt=task, temperature=0, max_tokens=200), TASKS, 9
        )
        assert [reply.choices[0].text.strip() for reply in replies] == wanted
        assert_within_estimates(server)


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """Files, and Transformers' text for each."""
    if not shutil.which("espeak-ng"):
        pytest.skip("NOT TESTED: espeak-ng is not installed")
    folder_of("whisper_tiny")
    folder = tmp_path_factory.mktemp("speech")
    files = [spoken(folder / f"{i}.wav", text) for i, text in enumerate(SENTENCES)]
    samples, rate = read_wave(files[1])
    stereo = save_wave(folder / "stereo.wav", np.repeat(samples, 2)[:, None] * [1, 0.5], 2 * rate)
    files += [
        converted(wave, suffix)
        for wave in (files[0], stereo)
        for suffix in (".flac", ".mp3", ".ogg")
    ]
    files.append(spoken(folder / "german.wav", "Guten Morgen, wie geht es Ihnen heute?", "de"))
    with language_peer("source", "transformers", "whisper_tiny") as ask:
        return files, ask({"sources": list(map(str, files)), "batch": 1})["texts"]


def transcribe(server, file):
    return client_of(server).audio.transcriptions.create(model="m", file=file).text


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_whisper_in_each_format_and_through_a_loss(speech, ranks):
    files, wanted = speech
    assert "morning" in wanted[1]
    with Server(folder_of("whisper_tiny"), ranks=ranks) as server:
        assert server.get("/api/v1/plan")["decoding"] == "packed"
        assert concurrently(lambda file: transcribe(server, file), files, 10) == wanted
        assert_within_estimates(server)
        victim = server.ranks()[-1]["pid"]

        def ask_or_kill(file):
            if file:
                return transcribe(server, file)
            eventually(lambda: metric(server, "stagepipe_generations_running") > 4)
            return os.kill(victim, signal.SIGKILL)

        assert concurrently(ask_or_kill, [None, *files], 11)[1:] == wanted
        assert server.get("/api/v1/status")["restarts"] == 1


def test_whisper_hears_all_of_a_long_file(speech, tmp_path):
    words = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday January February March April"
    words = [*words.split(), "June", "July", "August", "September", "October", "November"]
    text = " ".join(
        f"We will have the next meeting of the company in the city, {w}." for w in words
    )
    wave = spoken(tmp_path / "long.wav", text)
    samples, rate = read_wave(wave)
    assert len(samples) > 65 * rate
    with Server(folder_of("whisper_tiny"), ranks=2) as server:
        heard = transcribe(server, wave)
    places = [heard.find(word) for word in words if word in heard]
    assert len(places) >= len(words) - 2 and places == sorted(places), heard
