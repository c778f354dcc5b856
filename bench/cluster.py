"""Weight transfer, the pause after a fault, and predicted throughput, on an emulated cluster.

Four hosts are namespaces of this machine, reached over ssh, with links shaped by tc. Needs root.
Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import NamedTuple

import sleeper
from exports import exported
from hosts import Cluster, why_unavailable
from memory import idle_shares
from steady_load import SteadyLoad

GIGABIT = 1e9


class Result(NamedTuple):
    name: str
    figure: str
    target: str
    is_met: bool


def count_received(cluster: Cluster, done: Event) -> list[tuple[float, int]]:
    """Times, each with the bytes that the other hosts had received by then."""
    samples = []
    while not done.wait(0.01):
        samples.append((time.monotonic(), sum(host.received_bytes() for host in cluster.others)))
    return samples


def transfer(_: Path) -> Iterator[Result]:
    """All weights leave by the first host's link, so its rate is the limit for their sum."""
    bert = exported("bert-base")
    with Cluster() as cluster, ThreadPoolExecutor(1) as pool:
        model = cluster.put(bert)
        cluster.shape(GIGABIT)
        done = Event()
        counting = pool.submit(count_received, cluster, done)
        start = time.monotonic()
        try:
            with cluster.serve(model, "--threads", 1) as server:
                cold = time.monotonic() - start
                fetched = sum(rank["fetched_bytes"] for rank in server.ranks())
        finally:
            done.set()
        samples = counting.result()
        start = time.monotonic()
        with cluster.serve(model, "--threads", 1):
            warm = time.monotonic() - start

    # The first and last hundredths hold the start of MPI and the plan, which are not weights.
    total = samples[-1][1]
    began = max(moment for moment, count in samples if count <= 0.01 * total)
    ended = min(moment for moment, count in samples if count >= 0.99 * total)
    share = 0.98 * fetched * 8 / (ended - began) / GIGABIT
    yield Result(
        "BERT-base's weights, 1 Gbit",
        f"{share:.2f} of the link ({fetched / 1e6:.0f} MB; "
        f"ready in {cold:.1f} s, and in {warm:.1f} s from the cache)",
        ">= 0.8",
        share >= 0.8,
    )


def pause_after(fault: Callable[[Cluster], object], folder: Path) -> float:
    """The longest time without an answer, with default settings."""
    path = folder / "small.onnx"
    cases = sleeper.with_weights(path)
    with (
        Cluster() as cluster,
        cluster.serve(cluster.put(path), *sleeper.OP_LIBRARY) as server,
        SteadyLoad(server.address, cases, max_seconds=90) as load,
    ):
        load.wait_for_answers()
        fault(cluster)
        load.wait_for_answers()
        if server.get("/api/v1/status")["restarts"] == 0:
            raise RuntimeError("the fault had no effect")
    return max(later - earlier for earlier, later in itertools.pairwise(sorted(load.answer_times)))


def signal_a_rank(number: int) -> Callable[[Cluster], None]:
    def fault(cluster: Cluster) -> None:
        rank = cluster.hosts[2].process_with("rank", 1)
        assert rank is not None
        rank.send_signal(number)

    return fault


def pauses(folder: Path) -> Iterator[Result]:
    """The targets allow for load time on top. With 8 MiB of weights, none is allowed here."""
    faults: list[tuple[str, Callable[[Cluster], None], int, int]] = [
        ("a killed rank", signal_a_rank(signal.SIGKILL), 3, 3),
        ("a frozen rank", signal_a_rank(signal.SIGSTOP), 10, 1),
        ("a cut link", lambda cluster: cluster.hosts[2].cut_link(), 10, 1),
    ]
    for name, fault, limit, repeats in faults:
        seconds = statistics.median(pause_after(fault, folder) for _ in range(repeats))
        yield Result(f"Pause after {name}", f"{seconds:.1f} s", f"< {limit} s", seconds < limit)


def predictions(folder: Path) -> Iterator[Result]:
    """Frames are BERT-base's at 128 tokens. Stages set the pace at 1 Gbit, links at 100 Mbit."""
    path = sleeper.without_weights(folder / "sleeper.onnx", 12, 0.007, "1, 128, 768")
    for name, rate in (("1 Gbit", GIGABIT), ("100 Mbit", GIGABIT / 10)):
        with Cluster() as cluster:
            cluster.shape(rate)
            options = ["--calibrate", "--seconds", "3", "--repeats", "3", "--json"]
            bench = cluster.stagepipe("bench", cluster.put(path), *sleeper.OP_LIBRARY, *options)
        if bench.returncode != 0:
            raise RuntimeError(bench.stderr)
        (run,) = json.loads(bench.stdout)["runs"]
        predicted, measured = run["predicted_items_per_second"], run["items_per_second"]
        error = predicted / measured - 1
        yield Result(
            f"Predicted throughput, {name}",
            f"{error:+.1%} ({predicted:.1f}/s predicted, {measured:.1f}/s measured)",
            "within 15%",
            abs(error) <= 0.15,
        )


def idle(folder: Path) -> Iterator[Result]:
    """Between hosts, ranks have to poll."""
    model = sleeper.without_weights(folder / "idle.onnx", 4, 0, "1")
    with Cluster() as cluster, cluster.serve(cluster.put(model), *sleeper.OP_LIBRARY):
        ranks = [host.process_with("rank", 1) for host in cluster.hosts]
        share = max(idle_shares([rank.pid for rank in ranks if rank]))
    yield Result("the busiest idle rank", f"{share:.1%} of a core", "< 3%", share < 0.03)


def main() -> None:
    parts = {part.__name__: part for part in (transfer, pauses, predictions, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts), action="append")
    arguments = parser.parse_args()
    if reason := why_unavailable():
        print(f"SKIPPED, NOT MEASURED: {reason}", file=sys.stderr)
        return

    print("Emulated: 4 hosts in network namespaces, which share this machine's cores")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.only or parts:
            for name, figure, target, is_met in parts[part](Path(folder)):
                print(
                    f"{name}: {figure}; target {target}{'' if is_met else ': MISSED'}", flush=True
                )
                missed |= not is_met
    sys.exit(missed)


if __name__ == "__main__":
    main()
