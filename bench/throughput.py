"""BERT-base on 2 ranks of one thread, through REST, against plain ONNX Runtime on one thread.

The two take turns, so that a noisy neighbour slows both. Exits with 1 if the target is missed.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from load import requests_per_second
from server import ROOT, Server

TOKENS = 128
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

    exported = subprocess.check_output([ROOT / "bench" / "export_models.sh"], text=True)
    model = Path(exported.splitlines()[0])
    ids = np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    ratios = []
    with Server(model, "--threads", 1, "--dim", f"sequence={TOKENS}", ranks=2) as server:
        plain_per_second(session, inputs, 1)
        requests_per_second(server.address, inputs, clients=6, seconds=1)
        print("round  plain/s  2 ranks/s  ratio")
        for number in range(1, arguments.rounds + 1):
            plain = plain_per_second(session, inputs, arguments.seconds)
            ours = requests_per_second(server.address, inputs, clients=6, seconds=arguments.seconds)
            ratios.append(ours / plain)
            print(f"{number:5}  {plain:7.2f}  {ours:9.2f}  {ratios[-1]:5.2f}", flush=True)
    median = statistics.median(ratios)
    print(f"median {median:.2f}x, from {min(ratios):.2f} to {max(ratios):.2f}; target {TARGET}x")
    sys.exit(median < TARGET)


if __name__ == "__main__":
    main()
