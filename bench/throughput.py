"""BERT-base on 2 ranks of one thread, through REST, against plain ONNX Runtime on one thread.

Two whole copies of the model, one thread each, show what the two cores can give at most.
All three take turns, so that a noisy neighbour slows each. Exits with 1 if the target is missed.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from exports import exported
from load import requests_per_second
from server import Server

TOKENS = 128
CLIENTS = 6
TARGET = 1.8


def plain_per_second(session: Any, inputs: dict[str, NDArray[Any]], seconds: float) -> float:
    start = time.perf_counter()
    count = 0
    while (elapsed := time.perf_counter() - start) < seconds:
        session.run(None, inputs)
        count += 1
    return count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=5, help="for each side of a round")
    arguments = parser.parse_args()

    model = exported("bert-base")
    ids = np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    copies = [onnxruntime.InferenceSession(model, options) for _ in range(2)]

    def plain(count: int, seconds: float) -> float:
        with ThreadPoolExecutor(count) as pool:
            return sum(
                pool.map(lambda copy: plain_per_second(copy, inputs, seconds), copies[:count])
            )

    rounds = []
    with Server(model, "--threads", 1, "--dim", f"sequence={TOKENS}", ranks=2) as server:
        plain(2, 1)
        requests_per_second(server.address, inputs, CLIENTS, 1)
        print("round  one thread/s  2 ranks/s  two copies/s  to one thread  to two copies")
        for number in range(1, arguments.rounds + 1):
            one = plain(1, arguments.seconds)
            ours = requests_per_second(server.address, inputs, CLIENTS, arguments.seconds)
            two = plain(2, arguments.seconds)
            rounds.append((ours / one, ours / two))
            print(
                f"{number:5}  {one:12.2f}  {ours:9.2f}  {two:12.2f}"
                f"  {ours / one:13.2f}  {ours / two:13.2f}",
                flush=True,
            )
    to_one, to_two = zip(*rounds, strict=True)
    for name, ratios in ((f"one thread (target {TARGET}x)", to_one), ("two copies", to_two)):
        median = statistics.median(ratios)
        print(f"to {name}: median {median:.2f}x, from {min(ratios):.2f} to {max(ratios):.2f}")
    sys.exit(statistics.median(to_one) < TARGET)


if __name__ == "__main__":
    main()
