"""One stream of SmolLM2-1.7B in 4 bits on 2 ranks of one thread: with drafts, and in a group.

Figures are new tokens a second, after the first. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import random
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from exports import language_model
from language import sides
from language.one_stream import EDIT, QUESTIONS, chat_prompt, over, pace, take_turns
from server import Server
from streams import post
from targets import Targets

NEW = 64
ROOM = ("--max-context", 1024, "--cache-tokens", 4096)


class Comparison:
    def __init__(self, stack: contextlib.ExitStack, targets: Targets, rounds: int) -> None:
        self.stack, self.targets, self.rounds = stack, targets, rounds
        self.model, self.draft = (language_model(f"smollm2_{n}-int4") for n in ("1.7b", "135m"))
        self._addresses: dict[str, str] = {}

    def address(self, name: str) -> str:
        """A server starts when it is first needed."""
        group = ["--tensor-parallel", 2]
        options: dict[str, list[object]] = {
            "stages": [],
            "draft": ["--draft", self.draft],
            "ngram": ["--draft", "ngram"],
            "group": group,
            "group with draft": [*group, "--draft", self.draft],
            "group with ngram": [*group, "--draft", "ngram"],
            "one rank": ["--ranks", 1],
            "two threads": ["--ranks", 1, "--threads", 2],
        }
        if name not in self._addresses:
            server = Server(self.model, *ROOM, "--ranks", 2, "--threads", 1, *options[name])
            self._addresses[name] = self.stack.enter_context(server).address
        return self._addresses[name]

    def turns(
        self,
        names: list[str],
        request: Callable[[int], dict[str, Any]],
        peers: dict[str, Callable[[int], float]] | None = None,
    ) -> dict[str, list[float]]:
        def run(address: str, number: int) -> float:
            return pace(address, request(number))

        ours: dict[str, Callable[[int], float]] = {n: partial(run, self.address(n)) for n in names}
        figures = take_turns(ours | (peers or {}), self.rounds)
        for name, each in figures.items():
            self.targets.show(f"  {name}", [round(figure, 1) for figure in each], "tokens/s")
        return figures

    @staticmethod
    def chat(number: int) -> dict[str, Any]:
        return {"text_input": chat_prompt(QUESTIONS[number % len(QUESTIONS)]), "max_tokens": NEW}

    def drafts(self) -> None:
        figures = self.turns(["stages", "draft"], self.chat)
        self.targets.at_least("chat with a draft, over none", over(figures, "draft", "stages"), 1.6)

    def ngrams(self) -> None:
        edit = {"text_input": chat_prompt(EDIT) + "```python\n", "max_tokens": 256}
        rounds, self.rounds = self.rounds, (self.rounds + 1) // 2
        figures = self.turns(["stages", "ngram"], lambda _: edit)
        self.rounds = rounds
        self.targets.at_least("ngram on an edit, over none", over(figures, "ngram", "stages"), 2)

        # Its prompt is all matches, and a hot model never goes on as they did.
        def noise(number: int) -> dict[str, Any]:
            tokens = random.Random(number).choices(range(1000, 1040), k=64)
            bias = {"temperature": 100, "top_k": 100, "seed": number}
            return {"input_ids": tokens, "max_tokens": NEW} | bias

        figures = self.turns(["stages", "ngram"], noise)
        self.targets.at_least("ngram on noise, over none", over(figures, "ngram", "stages"), 0.95)

    def load(self) -> None:
        def job(address: str, number: int) -> float:
            texts = [f"{number}.{i}: {QUESTIONS[i % len(QUESTIONS)]}" for i in range(16)]
            prompts = [tokenize(address, chat_prompt(text)) for text in texts]
            return 1 / sides.stagepipe(address)(prompts, 32).last

        names = ["stages", "draft", "ngram"]
        jobs: dict[str, Callable[[int], float]] = {n: partial(job, self.address(n)) for n in names}
        figures = take_turns(jobs, (self.rounds + 1) // 2)
        for name in names[1:]:
            self.targets.at_least(
                f"16 streams with {name}, over none", over(figures, name, "stages"), 0.95
            )

    def group(self) -> None:
        figures = self.turns(["one rank", "two threads", "group"], self.chat)
        self.targets.at_least("a group of 2, over 1 rank", over(figures, "group", "one rank"), 1.5)
        self.targets.show("the same over two threads", over(figures, "group", "two threads"))

    def peer(self) -> None:
        large, small = (
            sides.LlamaCpp(f"HuggingFaceTB/SmolLM2-{n}-Instruct") for n in ("1.7B", "135M")
        )

        def plain(_: int) -> float:
            times = large.side()([[0] * 24], NEW)
            return (NEW - 1) / (times.last - times.first)

        def speculating(options: list[object], number: int) -> float:
            return large.speculating(self.chat(number)["text_input"], NEW, *options)

        drafted = ["--spec-type", "draft-simple", "-md", small.model, "--spec-draft-n-max"]
        settings: dict[str, list[object]] = {
            "1 guess": [*drafted, 1, "--spec-draft-p-min", 0],
            "3 guesses": [*drafted, 3, "--spec-draft-p-min", 0],
            "up to 3 likely guesses": [*drafted, 3, "--spec-draft-p-min", 0.4],
        }
        peers: dict[str, Callable[[int], float]] = {"llama.cpp": plain}
        peers |= {
            f"llama.cpp, {name}": partial(speculating, each) for name, each in settings.items()
        }
        ours = ["group with draft", "group with ngram"]
        figures = self.turns(ours, self.chat, peers)
        best = [max(side, key=lambda n: statistics.median(figures[n])) for side in (ours, peers)]
        self.targets.at_least(f"{best[0]}, over {best[1]}", over(figures, best[0], best[1]), 1.0)


def tokenize(address: str, text: str) -> list[int]:
    tokens: list[int] = post(address, "/tokenize", {"prompt": text})["tokens"]
    return tokens


def main() -> None:
    parts = ["drafts", "ngrams", "load", "group", "peer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=len(QUESTIONS))
    arguments = parser.parse_args()
    targets = Targets()
    with contextlib.ExitStack() as stack:
        comparison = Comparison(stack, targets, arguments.rounds)
        for part in arguments.parts:
            getattr(comparison, part)()
    targets.finish()


if __name__ == "__main__":
    main()
