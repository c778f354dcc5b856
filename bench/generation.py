"""Greedy generation on 2 ranks of one thread, streamed over REST, against plain ONNX Runtime.

Every side does whole generations from the same prompts, and its time includes reading them.
The sides take turns, so that a noisy neighbour slows each. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download
from llama_server import llama_server, llama_tokens
from tokenizers import Tokenizer

from decoding import Decoder, Tokens
from exports import exported
from server import ROOT, Server
from streams import streamed_tokens

STREAMS = 16
NEW_TOKENS = 64
GPT2 = ("openai-community/gpt2", 768)
MODELS = {  # The repository, and the floats in a token's hidden state.
    "gpt2-past": GPT2,
    "gpt2-past-no-positions": GPT2,
    "gpt2-merged": GPT2,
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 576),
}

# A side answers the first prompts, or all of them.
Side = Callable[[], list[list[int]]]


class Ratio(NamedTuple):
    """Of two sides' tokens a second."""

    side: str
    to: str
    at_least: float | None = None
    at_most: float | None = None


RATIOS = [
    Ratio("ranks x16", "2 threads x1", at_least=3),
    Ratio("ranks x16", "2 copies x8", at_least=0.85),
    Ratio("ranks x16", "2 threads x16"),
    Ratio("1 thread x1", "ranks x1", at_most=1.1),
    Ratio("ranks x16", "llama.cpp x16"),
    Ratio("ranks x1", "llama.cpp x1"),
]


def make_prompts(repository: str) -> list[Tokens]:
    """Each half has one of every length from 8 to 15."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    text = (ROOT / "examples" / "sentences.txt").read_text().replace("\n", " ")
    ids = tokenizer.encode(text).ids
    return [ids[2 * i :][: 8 + i % 8] for i in range(STREAMS)]


def plain_sides(one: Decoder, model: Path, prompts: list[Tokens]) -> dict[str, Side]:
    other, wide = Decoder(model, threads=1), Decoder(model, threads=2)

    def copies() -> list[list[int]]:
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(one.generate_batch, prompts[: STREAMS // 2], NEW_TOKENS)
            second = other.generate_batch(prompts[STREAMS // 2 :], NEW_TOKENS)
            return first.result() + second

    return {
        "2 threads x16": partial(wide.generate_batch, prompts, NEW_TOKENS),
        "2 threads x1": partial(wide.generate_batch, prompts[:1], NEW_TOKENS),
        "2 copies x8": copies,
    }


def served_sides(
    name: str, generate: Callable[[Tokens, int], list[int]], prompts: list[Tokens]
) -> dict[str, Side]:
    def streams(count: int) -> list[list[int]]:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(generate, prompts[:count], [NEW_TOKENS] * count))

    return {f"{name} x{count}": partial(streams, count) for count in (STREAMS, 1)}


def check(name: str, answers: list[list[int]], oracle: Decoder, prompts: list[Tokens]) -> None:
    """A side that computes something else is no measure of anything."""
    # llama.cpp looks its activation function up in a float16 table.
    tolerance = 0.1 if name.startswith("llama.cpp") else 0.01
    if any(len(answer) != NEW_TOKENS for answer in answers):
        sys.exit(f"error: {name} gave {list(map(len, answers))} tokens, not {NEW_TOKENS} each")
    worst = max(oracle.shortfalls(prompts[len(answers) - 1], answers[-1]))
    if worst > tolerance:
        sys.exit(f"error: {name} chose a token whose logit is {worst:.3f} below the best")


def tokens_per_second(side: Side, seconds: float) -> float:
    """Over the number of whole runs that comes closest to `seconds`."""
    start = time.perf_counter()
    tokens = runs = 0
    while True:
        tokens += sum(map(len, side()))
        runs += 1
        elapsed = time.perf_counter() - start
        if elapsed + elapsed / runs / 2 >= seconds:
            return tokens / elapsed


def measure(sides: dict[str, Side], rounds: int, seconds: float) -> list[dict[str, float]]:
    print("Tokens a second; xN is N streams at once.")
    print("round", *sides, sep="  ")
    results = []
    for number in range(1, rounds + 1):
        order = list(sides)[:: 1 if number % 2 else -1]
        rates = {name: tokens_per_second(sides[name], seconds) for name in order}
        cells = (f"{rates[name]:{len(name)}.1f}" for name in sides)
        print(f"{number:5}", *cells, sep="  ", flush=True)
        results.append(rates)
    return results


def report_ratio(ratio: Ratio, rounds: list[dict[str, float]]) -> bool:
    """Whether its target, if it has one, is met."""
    values = [rates[ratio.side] / rates[ratio.to] for rates in rounds]
    median = statistics.median(values)
    line = f"{ratio.side} to {ratio.to}: median {median:.2f}x"
    line += f", from {min(values):.2f} to {max(values):.2f}"
    met = True
    if ratio.at_least is not None:
        met, line = median >= ratio.at_least, f"{line} (target: at least {ratio.at_least}x)"
    if ratio.at_most is not None:
        met, line = median <= ratio.at_most, f"{line} (target: at most {ratio.at_most}x)"
    print(line if met else f"{line} MISSED")
    return met


def report_traffic(server: Server, side: Side, prompts: list[Tokens], width: int) -> bool:
    """Whether the bytes that all ranks send, for each token that the model reads, are few enough.

    The model reads the prompt and every new token but the last.
    """

    def sent() -> int:
        return sum(rank["sent_bytes"] for rank in server.ranks())

    before = sent()
    lengths = [len(prompt) + len(new) - 1 for prompt, new in zip(prompts, side(), strict=False)]
    each = (sent() - before) / sum(lengths)
    mask = 8 * sum(length * (length + 1) / 2 for length in lengths) / sum(lengths)
    limit = 2 * 4 * width + mask
    line = f"bytes between ranks a token, x{len(lengths)}: {each:.0f}"
    line += f" (target: under {limit:.0f}, two hidden states and a mean row of the mask)"
    print(line if each < limit else f"{line} MISSED")
    return each < limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=list(MODELS), default="gpt2-past")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each side of a round")
    parser.add_argument(
        "--llama-cpp", action="store_true", help="add llama-server, as one process on 2 threads"
    )
    arguments = parser.parse_args()

    model = exported(arguments.model)
    repository, width = MODELS[arguments.model]
    prompts = make_prompts(repository)
    oracle = Decoder(model, threads=1)
    sides = plain_sides(oracle, model, prompts)
    with contextlib.ExitStack() as stack:
        options = ("--threads", 1, "--max-sequences", STREAMS)
        server = stack.enter_context(Server(model, *options, ranks=2))
        sides |= served_sides("ranks", partial(streamed_tokens, server.address), prompts)
        # Sides that are compared come next to each other, and so meet the same noise.
        sides["1 thread x1"] = partial(oracle.generate_batch, prompts[:1], NEW_TOKENS)
        if arguments.llama_cpp:
            address = stack.enter_context(llama_server(repository, 2, STREAMS, context=256))
            sides |= served_sides("llama.cpp", partial(llama_tokens, address), prompts)
        for name, side in sides.items():  # Also warms each up.
            check(name, side(), oracle, prompts)
        rounds = measure(sides, arguments.rounds, arguments.seconds)
        met = [report_ratio(ratio, rounds) for ratio in RATIOS if ratio.to in sides]
        for name in ("ranks x16", "ranks x1"):
            met.append(report_traffic(server, sides[name], prompts, width))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
