"""whisper-base and flan-t5-base in 32 bits, on 2 ranks with 16 streams.

Against Optimum's loop and CTranslate2, each on two threads at its best batch size. It needs
espeak-ng. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import functools
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai

from compare import over, take_turns
from exports import language_model, language_peer
from server import Server
from sounds import spoken
from targets import Targets

STREAMS, NEW = 16, 48
SUBJECTS = ["The committee", "Our neighbour", "A young doctor", "The captain", "My sister"]
DEEDS = ["opened the window", "wrote a long letter", "found the old map", "bought some bread"]
TIMES = ["on Monday morning", "before the storm", "after dinner", "in the winter", "last night"]
RANDOM = random.Random(0)


def sentences(fewest: int, most: int) -> str:
    count = RANDOM.randint(fewest, most)
    return " ".join(
        " ".join(map(RANDOM.choice, (SUBJECTS, DEEDS, TIMES))) + "." for _ in range(count)
    )


def pace(ask: Callable[[Any], Any], job: dict[str, Any], batch: int) -> float:
    return STREAMS / float(ask(job | {"batch": batch})["seconds"])


def measure(
    name: str, job: dict[str, Any], batches: list[int], rounds: int, targets: Targets
) -> None:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            Server(language_model(f"{name}-optimum"), "--threads", 1, ranks=2)
        )
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)

        def answer(source: str) -> object:
            if "language" in job:
                return client.audio.transcriptions.create(
                    model="m", file=Path(source), language="en"
                )
            return client.completions.create(
                model="m",
                prompt=source,
                max_tokens=NEW,
                temperature=0,
                extra_body={"ignore_eos": True},
            )

        def ours() -> float:
            start = time.perf_counter()
            with ThreadPoolExecutor(STREAMS) as pool:
                list(pool.map(answer, job["sources"]))
            return STREAMS / (time.perf_counter() - start)

        sides: dict[str, Callable[[], float]] = {"ours": ours}
        for kind in ("optimum", "ctranslate2"):
            ask = stack.enter_context(language_peer("source", kind, name))
            ask(job | {"sources": job["sources"][:1], "batch": 1})
            best = max(batches, key=functools.partial(pace, ask, job))
            print(f"{name}: {kind} is best with batches of {best}")
            sides[kind] = functools.partial(pace, ask, job, best)
        figures = take_turns(sides, rounds)
    for side, rates in figures.items():
        targets.show(f"  {side}", rates, "requests/s")
    targets.at_least(f"{name}: ours, over Optimum", over(figures, "ours", "optimum"), 1)
    targets.show(f"{name}: ours, over CTranslate2", over(figures, "ours", "ctranslate2"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["text", "speech"])
    arguments, targets = parser.parse_args(), Targets()
    texts = sorted(
        ("Translate English to German: " + sentences(4, 10) for _ in range(STREAMS)), key=len
    )
    if arguments.only != "speech":
        measure(
            "flan_t5_base", {"sources": texts, "count": NEW}, [8, 16], arguments.rounds, targets
        )
    if arguments.only != "text":
        with tempfile.TemporaryDirectory() as folder:
            files = [spoken(Path(folder, f"{i}.wav"), sentences(4, 7)) for i in range(STREAMS)]
            files.sort(key=lambda file: file.stat().st_size)
            job = {"sources": list(map(str, files)), "language": "en"}
            measure("whisper_base", job, [4, 8, 16], arguments.rounds, targets)
    targets.finish()


if __name__ == "__main__":
    main()
