"""Pretrained models on 2 ranks, against the other ways to use two cores.

All take turns, so that a noisy neighbour slows each. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import statistics
from collections import defaultdict

from load import requests_per_second
from peers import WORKLOADS, Peer
from server import Server, bench
from targets import Targets

RIVALS = ("copies", "threads", "mpi4py", "torch")
MERGED = "bert-16"
Figures = dict[str, list[float]]


def measure(name: str, rounds: int, seconds: float) -> Figures:
    workload = WORKLOADS[name]
    model, inputs = workload.model(), workload.inputs()
    options = [*workload.options, "--threads", 1]
    figures: Figures = defaultdict(list)
    with contextlib.ExitStack() as stack:
        peers = {kind: stack.enter_context(Peer(kind, name)) for kind in (*RIVALS, "single")}
        servers = {"rest": (stack.enter_context(Server(model, *options, ranks=2)), 6)}
        if name == MERGED:
            servers["merged"] = (
                stack.enter_context(Server(model, *options, "--max-batch", 32, ranks=2)),
                32,
            )
        for server, clients in servers.values():
            requests_per_second(server.address, inputs, clients, seconds)
        for _ in range(rounds):
            for kind in RIVALS[::-1]:
                figures[kind].append(peers[kind].items_per_second(seconds))
            (run,) = bench(model, "2", *options, "--seconds", seconds, "--repeats", 1)
            figures["ours"].append(run["items_per_second"])
            figures["latency"].append(
                run["latency_alone_seconds"]
                / (1.05 * peers["single"].latency_seconds(seconds / 2) + 0.001)
            )
            for kind, (server, clients) in servers.items():
                figures[kind].append(requests_per_second(server.address, inputs, clients, seconds))
        peak = max(rank["peak_rss_bytes"] for rank in servers["rest"][0].ranks())
        figures["memory"] = [peak / peers["copies"].peak_rss_bytes()]
    return figures


def over(figures: Figures, ours: str, theirs: str) -> list[float]:
    return [one / other for one, other in zip(figures[ours], figures[theirs], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="for each side of a round")
    arguments = parser.parse_args()

    targets = Targets()
    to_threads = []
    for name in arguments.workloads:
        figures = measure(name, arguments.rounds, arguments.seconds)
        targets.show(f"{name}: items a second", figures["ours"])
        targets.at_least(f"{name}: to two whole copies", over(figures, "ours", "copies"), 0.97)
        targets.at_least(f"{name}: to two threads", over(figures, "ours", "threads"), 0.97)
        to_threads.append(statistics.median(over(figures, "ours", "threads")))
        for kind in ("mpi4py", "torch"):
            targets.at_least(f"{name}: to the {kind} pipeline", over(figures, "ours", kind), 1)
        targets.at_least(f"{name}: through REST, to without", over(figures, "rest", "ours"), 0.95)
        targets.at_most(
            f"{name}: one request, to 1.05 x one thread's + 1 ms", figures["latency"], 1
        )
        if name == "resnet":
            targets.show(f"{name}: memory, to one copy's", figures["memory"])
        else:
            targets.at_most(f"{name}: memory, to one copy's", figures["memory"], 0.65)
        if name == MERGED:
            best = max(RIVALS, key=lambda kind: statistics.median(figures[kind]))
            targets.at_least(
                f"{name}: 32 clients merged, to {best}", over(figures, "merged", best), 1.3
            )
    targets.at_least(
        "to two threads, geometric mean", [statistics.geometric_mean(to_threads)], 1.05
    )
    targets.finish()


if __name__ == "__main__":
    main()
