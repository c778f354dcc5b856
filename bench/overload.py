"""BERT-base at 16 tokens on 2 ranks, offered ten times what it can serve over 1,000 connections.

Takes turns with a load that just keeps it full. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import re
import resource
import time
from collections import Counter

import numpy as np
import onnxruntime

from load import binary_request, requests_per_second
from peers import WORKLOADS
from server import Server
from targets import Targets

CONNECTIONS = 1000
QUEUE_BYTES = 16 * 2**20


class Flood:
    """Each connection has one of several requests, and sends it at a steady pace."""

    def __init__(self) -> None:
        workload = WORKLOADS["bert-16"]
        oracle = onnxruntime.InferenceSession(workload.model())
        self.cases = []
        for number in range(8):
            inputs = workload.inputs()
            inputs["input_ids"] += number
            body, headers = binary_request(inputs)
            fields = "".join(
                f"{k}: {v}\r\n" for k, v in (headers | {"Content-Length": len(body)}).items()
            )
            request = f"POST /v2/models/m/infer HTTP/1.1\r\n{fields}\r\n".encode() + body
            self.cases.append((request, oracle.run(None, inputs)[-1].ravel()))
        self.outcomes: Counter[str] = Counter()
        self.refusal_seconds: list[float] = []

    async def run(self, address: str, rate: float, seconds: float) -> tuple[float, float]:
        """Answers a second once the queue is full, and requests a second sent."""
        host, port = address.split(":")
        links = [await asyncio.open_connection(host, int(port)) for _ in range(CONNECTIONS)]
        answers: list[float] = []
        start = time.monotonic()
        sent_before = self.outcomes.total()

        async def client(number: int) -> None:
            reader, writer = links[number]
            request, expected = self.cases[number % len(self.cases)]
            for due in np.arange(number / rate, seconds, CONNECTIONS / rate):
                await asyncio.sleep(start + due - time.monotonic())
                sent = time.monotonic()
                writer.write(request)
                header = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(
                    int(re.findall(rb"\nContent-Length: (\d+)", header)[0])
                )
                if header.startswith(b"HTTP/1.1 503") and b"Retry-After" in header:
                    self.outcomes["refused"] += 1
                    self.refusal_seconds.append(time.monotonic() - sent)
                    continue
                answers.append(time.monotonic() - start)
                pooled = np.frombuffer(body[-expected.nbytes :], np.float32)
                self.outcomes["right" if abs(pooled - expected).max() < 1e-4 else "wrong"] += 1
            writer.close()

        await asyncio.gather(*map(client, range(CONNECTIONS)))
        steady = [moment for moment in answers if 0.5 < moment < seconds]
        return (len(steady) - 1) / (steady[-1] - steady[0]), (
            self.outcomes.total() - sent_before
        ) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    workload, flood = WORKLOADS["bert-16"], Flood()
    kept, offered = [], []
    options = [*workload.options, "--max-queued", 32, "--max-queued-bytes", QUEUE_BYTES]
    with Server(workload.model(), *options, ranks=2) as server:
        requests_per_second(server.address, workload.inputs(), 6, 1)
        before = server.family[0].memory_info().rss
        for _ in range(arguments.rounds):
            peak = requests_per_second(server.address, workload.inputs(), 6, arguments.seconds)
            served, sent = asyncio.run(flood.run(server.address, 10 * peak, arguments.seconds))
            kept.append(served / peak)
            offered.append(sent / peak)
        growth = server.family[0].memory_info().rss - before
        ranks = [rank["peak_rss_bytes"] / rank["estimated_bytes"] for rank in server.ranks()]
    targets = Targets()
    targets.show("load offered, to the peak", offered)
    targets.at_least("throughput, to the peak", kept, 0.9)
    targets.at_most(
        f"wrong answers, beside {flood.outcomes['right']} right", [flood.outcomes["wrong"]], 0
    )
    targets.show(
        "milliseconds to refuse, 99th percentile",
        [1e3 * float(np.quantile(flood.refusal_seconds, 0.99))],
    )
    targets.at_most("the coordinator's growth, to its queue's limit", [growth / QUEUE_BYTES], 1)
    targets.at_most("the ranks' peaks, to their estimates", [max(ranks)], 1)
    targets.finish()


if __name__ == "__main__":
    main()
