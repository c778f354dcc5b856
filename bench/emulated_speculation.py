"""One stream on 4 emulated hosts with links of 1 Gbit, with a draft and without.

It first records SmolLM2-1.7B's answers, SmolLM2-135M's guess and confidence at each token,
and both models' times on one thread. Sleeping models then replay those. Needs root. Exits with 1 if
the target is missed.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import sleeper
from exports import language_model
from hosts import Cluster, why_unavailable
from language import sides
from language.one_stream import QUESTIONS, chat_prompt, over, pace, stream, take_turns
from server import Server
from steady_load import Floats
from streams import post
from targets import Targets

LAYERS, DRAFT_LAYERS, NEW = 24, 4, 64
OPTIONS = ("--threads", 1, "--max-context", 512, "--cache-tokens", 2048)


def step_seconds(address: str) -> tuple[float, float]:
    """Of a microbatch without its tokens, and of each token: from the pace of 1 stream and of 3."""

    def step(streams: int) -> float:
        times = [sides.stagepipe(address)([[i + 5] for i in range(streams)], 12) for _ in range(3)]
        return statistics.median(each.last - each.first for each in times) / 11

    one, three = step(1), step(3)
    each = max(three - one, 0) / 2
    return one - each, each


def record_guesses(large: str, small: str) -> list[tuple[bool, float]]:
    """For each token of the answers: whether the small model would pick it, and its confidence."""
    guesses = []
    for question in QUESTIONS:
        prompt = post(large, "/tokenize", {"prompt": chat_prompt(question)})["tokens"]
        answer, _ = stream(large, {"input_ids": prompt, "max_tokens": NEW})
        for length, token in enumerate(answer):
            start = prompt + answer[:length]
            (guess,), _ = stream(small, {"input_ids": start, "max_tokens": 1})
            request = {"prompt": start, "max_tokens": 1, "temperature": 0, "logprobs": 1}
            (choice,) = post(small, "/v1/completions", request)["choices"]
            guesses.append((guess == token, float(np.exp(choice["logprobs"]["token_logprobs"][0]))))
    return guesses


def script_of(guesses: list[tuple[bool, float]]) -> Floats:
    """Logits by position. The right token is always 0, and the prompt is one token."""
    logits = np.zeros((512, 16), np.float32)
    for position, (is_right, confidence) in enumerate(guesses):
        share = np.clip(confidence, 0.07, 0.9999)
        logits[position, 0 if is_right else 1] = np.log(15 * share / (1 - share))
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(f"NOT MEASURED: {reason}")
    targets = Targets()
    with (
        Server(language_model("smollm2_1.7b-int4"), *OPTIONS) as large,
        Server(language_model("smollm2_135m-int4"), *OPTIONS) as small,
    ):
        guesses = record_guesses(large.address, small.address)
        times = [step_seconds(server.address) for server in (large, small)]
    targets.show("guesses that are right", [round(statistics.mean(g for g, _ in guesses), 3)])
    for name, (step, token) in zip(("model", "draft"), times, strict=True):
        print(f"the {name} takes {1e3 * step:.1f} ms, and {1e3 * token:.1f} ms for each token")

    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster() as cluster,
        contextlib.ExitStack() as stack,
    ):
        scripts = [script_of([(True, 1.0)] * len(guesses)), script_of(guesses)]
        model, draft = (
            cluster.put(sleeper.decoder(Path(folder) / f"{n}.onnx", n, step / n, token / n, script))
            for n, (step, token), script in zip((LAYERS, DRAFT_LAYERS), times, scripts, strict=True)
        )
        cluster.shape(1e9)
        options = [
            *OPTIONS,
            *sleeper.OP_LIBRARY,
            *(f"--cut-after=h{LAYERS * i // 4}" for i in (1, 2, 3)),
        ]

        def run(address: str, _: int) -> float:
            return pace(address, {"input_ids": [0], "max_tokens": len(guesses)})

        servers = {"none": [], "draft": ["--draft", draft]}
        runs: dict[str, Callable[[int], float]] = {
            name: partial(run, stack.enter_context(cluster.serve(model, *options, *more)).address)
            for name, more in servers.items()
        }
        figures = take_turns(runs, arguments.rounds)
    targets.show(
        "emulated: without a draft", [round(each, 1) for each in figures["none"]], "tokens/s"
    )
    targets.at_least("emulated: with a draft, over none", over(figures, "draft", "none"), 2)
    targets.finish()


if __name__ == "__main__":
    main()
