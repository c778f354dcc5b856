"""Pretrained models on 2 ranks, against the other ways to use two cores.

Ours answers through REST, with its clients on the same cores; the peers have no HTTP. All take
short turns, so that a noisy neighbour slows each. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from load import median_seconds, rate_in_bursts, requests_per_second
from peers import WORKLOADS, Peer
from server import Server, bench
from targets import Targets

CLIENTS = 6  # The window of 2 ranks.
MIN_ANSWERS = 20  # In a turn. Fewer show how a pipeline starts, not how it runs.
MERGED = "bert-16"
MERGED_SECONDS = 3  # Each of 32 clients may wait a second for an answer.
Figures = dict[str, list[float]]


def take_turns(sides: dict[str, Callable[[], float]], rounds: int) -> Figures:
    """Forwards and backwards in turn, so that a drift favours none."""
    figures: Figures = defaultdict(list)
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            figures[name].append(sides[name]())
    return figures


def over(figures: Figures, ours: str, theirs: str) -> list[float]:
    return [one / other for one, other in zip(figures[ours], figures[theirs], strict=True)]


class Comparison:
    def __init__(self, name: str, rounds: int, seconds: float, targets: Targets) -> None:
        self.name, self.rounds, self.seconds, self.targets = name, rounds, seconds, targets
        workload = WORKLOADS[name]
        self.model, self.inputs = workload.model(), workload.inputs()
        self.options = [*workload.options, "--threads", 1]

    def serve(self, *options: object) -> Server:
        return Server(self.model, *self.options, *options, ranks=2)

    def rate(self, server: Server) -> float:
        return requests_per_second(server.address, self.inputs, CLIENTS, self.seconds)

    def warm_up(self, server: Server) -> None:
        """Also lengthens the turns of a slow model."""
        rate = rate_in_bursts(server.address, self.inputs, CLIENTS, self.seconds)
        self.seconds = max(self.seconds, MIN_ANSWERS / rate)

    def throughput(self, server: Server) -> float:
        """Returns the ratio to two threads."""
        name, targets = self.name, self.targets
        with contextlib.ExitStack() as stack:
            peers = {
                kind: stack.enter_context(Peer(kind, name))
                for kind in ("torch", "mpi4py", "copies", "threads")
            }
            replicas = stack.enter_context(self.serve("--replicas", "auto")).address
            slower_copy: list[float] = []

            def copies() -> float:
                rates = peers["copies"].rates(self.seconds)
                slower_copy.append(2 * min(rates))
                return sum(rates)

            sides: dict[str, Callable[[], float]] = {
                "torch": partial(peers["torch"].items_per_second, self.seconds),
                "mpi4py": partial(peers["mpi4py"].items_per_second, self.seconds),
                "ours": partial(self.rate, server),
                "copies": copies,
                "replicas": partial(rate_in_bursts, replicas, self.inputs, CLIENTS, self.seconds),
                "threads": partial(peers["threads"].items_per_second, self.seconds),
            }
            if name == MERGED:
                address = stack.enter_context(self.serve("--max-batch", 32)).address
                seconds = max(self.seconds, MERGED_SECONDS)
                sides["merged"] = partial(rate_in_bursts, address, self.inputs, 32, seconds)
                sides["merged"]()
            figures = take_turns(sides, self.rounds) | {"slower": slower_copy}
            peak = max(rank["peak_rss_bytes"] for rank in server.ranks())
            memory = [peak / peers["copies"].peak_rss_bytes()]

        targets.show(f"{name}: items a second", figures["ours"])
        targets.at_least(f"{name}: to two whole copies", over(figures, "ours", "copies"), 0.97)
        targets.show(f"{name}: to twice the slower copy", over(figures, "ours", "slower"))
        targets.show(f"{name}: --replicas auto, to the copies", over(figures, "replicas", "copies"))
        targets.at_least(f"{name}: to two threads", over(figures, "ours", "threads"), 0.97)
        for kind in ("mpi4py", "torch"):
            targets.at_least(f"{name}: to the {kind} pipeline", over(figures, "ours", kind), 1)
        if name == "resnet":
            targets.show(f"{name}: memory, to one copy's", memory)
        else:
            targets.at_most(f"{name}: memory, to one copy's", memory, 0.65)
        if name == MERGED:
            best = max(peers, key=lambda kind: statistics.median(figures[kind]))
            merged = over(figures, "merged", best)
            targets.at_least(f"{name}: 32 clients merged, to {best}", merged, 1.3)
        return statistics.median(over(figures, "ours", "threads"))

    def latency(self, server: Server) -> None:
        with Peer("single", self.name) as single:
            sides: dict[str, Callable[[], float]] = {
                "ours": partial(median_seconds, server.address, self.inputs, self.seconds / 2),
                "allowed": lambda: 1.05 * single.latency_seconds(self.seconds / 2) + 0.001,
            }
            ratios = over(take_turns(sides, self.rounds), "ours", "allowed")
        self.targets.at_most(f"{self.name}: one request, to 1.05 x one thread's + 1 ms", ratios, 1)

    def cost_of_http(self, server: Server) -> None:
        def direct() -> float:
            same_load = ["--clients", CLIENTS, "--seconds", self.seconds, "--repeats", 1]
            (run,) = bench(self.model, "2", *self.options, *same_load)
            return float(run["items_per_second"])

        figures = take_turns(
            {"rest": partial(self.rate, server), "direct": direct}, self.rounds // 2
        )
        ratios = over(figures, "rest", "direct")
        self.targets.at_least(f"{self.name}: through REST, to without", ratios, 0.95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=14, help="at least 2")
    parser.add_argument("--seconds", type=float, default=1.25, help="the shortest turn")
    arguments = parser.parse_args()

    targets = Targets()
    to_threads = []
    for name in arguments.workloads:
        comparison = Comparison(name, arguments.rounds, arguments.seconds, targets)
        with comparison.serve() as server:
            comparison.warm_up(server)
            to_threads.append(comparison.throughput(server))
            comparison.latency(server)
            comparison.cost_of_http(server)
    targets.at_least(
        "to two threads, geometric mean", [statistics.geometric_mean(to_threads)], 1.05
    )
    targets.finish()


if __name__ == "__main__":
    main()
