"""Pipeline.map against `stagepipe bench`, and its memory over a million small calls.

Exits with 1 if a target is missed.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import sleeper
import stagepipe
from compare import over, take_turns
from load import rate_of
from peers import WORKLOADS
from server import bench
from targets import Targets


def throughput(rounds: int, seconds: float, targets: Targets) -> None:
    workload = WORKLOADS["bert-16"]
    model, inputs = workload.model(), workload.inputs()

    def mapped() -> float:
        """Like the command, it starts its ranks afresh, and leaves out their first answers."""
        shapes = {name: array.shape for name, array in inputs.items()}
        with stagepipe.Pipeline(model, ranks=2, threads=1, shape=shapes) as pipeline:
            answers = itertools.islice(pipeline.map(itertools.repeat(inputs)), 6, None)
            times = (time.perf_counter() for _ in answers)
            deadline = next(times) + seconds
            return rate_of(list(itertools.takewhile(lambda now: now < deadline, times)))

    def command() -> float:
        options = [*workload.options, "--threads", 1, "--seconds", seconds, "--repeats", 1]
        return float(bench(model, "2", *options)[0]["items_per_second"])

    figures = take_turns({"map": mapped, "bench": command}, rounds)
    targets.at_least("bert-16: map, to stagepipe bench", over(figures, "map", "bench"), 0.97)


def small_calls(model: Path, targets: Targets) -> None:
    with stagepipe.Pipeline(model, ranks=2) as pipeline:
        answers = pipeline.map({"x": np.full((1, 4), i, "f4")} for i in itertools.count())

        def bytes_after(count: int) -> int:
            for _ in itertools.islice(answers, count):
                pass
            return int(psutil.Process().memory_info().rss)

        before, start = bytes_after(50_000), time.perf_counter()
        after = bytes_after(1_000_000)
        targets.show("small calls a second", [1e6 / (time.perf_counter() - start)])
        targets.at_most("MiB gained over a million", [(after - before) / 2**20], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    targets = Targets()
    throughput(parser.parse_args().rounds, 2, targets)
    with tempfile.TemporaryDirectory() as folder:
        body = ["h = Neg(x)", "y = Abs(h)"]
        small_calls(sleeper.save(Path(folder, "model.onnx"), "1, 4", body, {}), targets)
    targets.finish()


if __name__ == "__main__":
    main()
