"""Generation with a 4-bit SmolLM2, through HTTP, against onnxruntime-genai and llama.cpp.

Every side has two threads in all. They take turns, so that a noisy neighbour slows each, and each
ratio is to the best peer of its round. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import itertools
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from exports import language_model
from language import sides
from language.sides import Side, Times, token_times
from server import Server
from targets import Targets

MODELS = {
    "smollm2_360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2_1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
PROMPT, NEW, LONG, STREAMS = 128, 48, 2048, 16
RANDOM = random.Random(0)


def prompt(length: int) -> list[int]:
    """A new one each time, so that no side has seen it."""
    return RANDOM.choices(range(100, 40_000), k=length)


def take_turns(
    all_sides: dict[str, Side], rounds: int, streams: int, length: int, new: int
) -> dict[str, list[Times]]:
    """A peer that takes 1.5 times as long as the best in the first round sits out the others."""
    times: dict[str, list[Times]] = {name: [] for name in all_sides}
    names = list(all_sides)
    for number in range(rounds):
        for name in names[:: 1 if number % 2 else -1]:
            times[name].append(all_sides[name]([prompt(length) for _ in range(streams)], new))
        best = min(times[name][0].last for name in names if name != "stagepipe")
        names = [name for name in names if name == "stagepipe" or times[name][0].last < 1.5 * best]
    return times


def compare(
    targets: Targets, title: str, tokens: int, seconds: dict[str, list[float]], target: float
) -> None:
    for name, figures in seconds.items():
        targets.show(f"{title}: {name}", [round(tokens / each, 1) for each in figures], "tokens/s")
    peers = [figures for name, figures in seconds.items() if name != "stagepipe"]
    ratios = [
        min(figures[number] for figures in peers if number < len(figures)) / ours
        for number, ours in enumerate(seconds["stagepipe"])
    ]
    targets.at_least(f"{title}: over the best peer", ratios, target)


def second_turn(address: str) -> float:
    """The time to its first token, over the first turn's."""
    first = prompt(700)
    waits = []
    for turn in (first, first + prompt(20)):
        start = time.perf_counter()
        waits.append(token_times(address, turn, 1)[0] - start)
    return waits[1] / waits[0]


def longest_gap(address: str, token_seconds: float) -> float:
    """Among 16 streams: while a long prompt comes in, over the usual gap before it did."""
    with ThreadPoolExecutor(STREAMS) as pool:
        streams = [pool.submit(token_times, address, prompt(8), 260) for _ in range(STREAMS)]
        time.sleep(50 * token_seconds)
        start = time.perf_counter()
        end = token_times(address, prompt(LONG), 1)[0]
        gaps = [pair for stream in streams for pair in itertools.pairwise(stream.result())]
    assert max(after for _, after in gaps) > end, "the streams ended before the prompt was read"
    usual = statistics.median(after - before for before, after in gaps if after < start)
    return max(after - before for before, after in gaps if after > start and before < end) / usual


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=list(MODELS), default="smollm2_360m")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-rpc", action="store_true", help="leave out llama.cpp's RPC back end")
    arguments = parser.parse_args()
    rounds = arguments.rounds
    model = language_model(f"{arguments.model}-int4")
    llama_cpp = sides.LlamaCpp(MODELS[arguments.model])
    targets = Targets()

    with contextlib.ExitStack() as stack:
        genai = stack.enter_context(sides.genai(language_model(f"{arguments.model}-int4_pruned")))
        genai(0)([prompt(8)], 2)
        peers = {"onnxruntime-genai": genai(0), "llama.cpp": llama_cpp.side()}
        if not arguments.no_rpc:
            peers["llama.cpp RPC"] = stack.enter_context(llama_cpp.over_rpc())
        room = ("--max-sequences", STREAMS + 1, "--max-context", 4096, "--cache-tokens", 16384)

        with Server(model, *room, "--threads", 2, ranks=1) as server:
            ours = {"stagepipe": sides.stagepipe(server.address)}
            times = take_turns(ours | peers, 2 * rounds, 1, PROMPT, NEW)
        reading = {name: [each.first for each in all_] for name, all_ in times.items()}
        writing = {name: [each.last - each.first for each in all_] for name, all_ in times.items()}
        compare(targets, "1 stream, 1 rank, prompt", PROMPT, reading, 1.0)
        compare(targets, "1 stream, 1 rank, new tokens", NEW - 1, writing, 1.0)

        server = stack.enter_context(Server(model, *room, "--threads", 1, ranks=2))
        ours = {"stagepipe": sides.stagepipe(server.address)}
        times = take_turns(ours | peers, rounds, STREAMS, PROMPT, NEW)
        jobs = {name: [each.last for each in all_] for name, all_ in times.items()}
        compare(targets, "16 streams, 2 ranks", STREAMS * NEW, jobs, 1.4)
        token_seconds = statistics.median(jobs["stagepipe"]) / NEW / 3

        peers["onnxruntime-genai, in chunks"] = genai(256)
        times = take_turns(ours | peers, rounds, 1, LONG, 2)
        reading = {name: [each.first for each in all_] for name, all_ in times.items()}
        compare(targets, "2,048 tokens, 2 ranks", LONG, reading, 1.3)

        turns = [second_turn(server.address) for _ in range(rounds)]
        targets.at_most("first token of a second turn, over the first's", turns, 0.1)
        gaps = [longest_gap(server.address, token_seconds) for _ in range(rounds)]
        targets.at_most("longest gap beside a long prompt, over the usual one", gaps, 5)
    targets.finish()


if __name__ == "__main__":
    main()
