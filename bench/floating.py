"""Floating cuts on 2 ranks against two whole copies and a pipeline cut by hand; then again while
another program takes half of one core. Exits with 1 if a target is missed.

Ours answers through REST, with its clients on the same cores; the peers have no HTTP.
"""

import argparse
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import psutil

from compare import CLIENTS, MIN_ANSWERS, over, take_turns
from load import rate_in_bursts, requests_per_second
from peers import WORKLOADS, Peer
from server import Server
from targets import Targets


@contextlib.contextmanager
def half_a_core_taken(pairs: list[list[int]]) -> Iterator[None]:
    """Each side's two processes stay on a core each, as on two machines, and a loop shares one."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    for pair in pairs:
        for pid, core in zip(pair, cores, strict=True):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, {core})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
        os.sched_setaffinity(loop.pid, {cores[1]})
        try:
            yield
        finally:
            loop.kill()


def compare(name: str, rounds: int, seconds: float, targets: Targets) -> None:
    workload = WORKLOADS[name]
    inputs, options = workload.inputs(), [*workload.options, "--threads", 1]
    with (
        Peer("copies", name) as copies,
        Peer("mpi4py", name) as by_hand,
        # Linux shares a core out by session first, so ours stays in that of the peers and the loop.
        Server(workload.model(), *options, "--floating-cuts", ranks=2, own_session=False) as server,
    ):
        seconds = max(
            seconds, MIN_ANSWERS / rate_in_bursts(server.address, inputs, CLIENTS, seconds)
        )
        sides: dict[str, Callable[[], float]] = {
            "copies": partial(copies.items_per_second, seconds),
            "ours": partial(requests_per_second, server.address, inputs, CLIENTS, seconds),
            "mpi4py": partial(by_hand.items_per_second, seconds),
        }
        figures = take_turns(sides, rounds)
        targets.at_least(f"{name}: to two whole copies", over(figures, "ours", "copies"), 0.97)
        targets.at_least(f"{name}: to the mpi4py pipeline", over(figures, "ours", "mpi4py"), 1)
        del sides["mpi4py"]
        with half_a_core_taken([copies.pids(), [rank["pid"] for rank in server.ranks()]]):
            loaded = take_turns(sides, rounds // 2)
        slower = [
            one / other for one, other in zip(loaded["copies"], figures["copies"], strict=False)
        ]
        targets.show(f"{name}: the copies under load, to before", slower)
        targets.at_least(f"{name}: under load, to the copies", over(loaded, "ours", "copies"), 0.9)
        peak = max(rank["peak_rss_bytes"] for rank in server.ranks())
        targets.at_most(f"{name}: memory, to one copy's", [peak / copies.peak_rss_bytes()], 0.65)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=10, help="at least 2")
    parser.add_argument("--seconds", type=float, default=1.25, help="the shortest turn")
    arguments = parser.parse_args()
    targets = Targets()
    for name in arguments.workloads:
        compare(name, arguments.rounds, arguments.seconds, targets)
    targets.finish()


if __name__ == "__main__":
    main()
