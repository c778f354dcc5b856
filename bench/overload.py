"""BERT-base at 16 tokens on 2 ranks, offered ten times what it can serve over 1,000 connections.

Takes turns with a load that just keeps it full. Exits with 1 if a target is missed.
"""

import argparse
import re
import resource
import selectors
import socket
import time
from collections import Counter, deque

import numpy as np
import onnxruntime

from load import binary_request, requests_per_second
from peers import WORKLOADS
from server import Server
from targets import Targets

CONNECTIONS = 1000
TICK_SECONDS = 0.02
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

    def run(self, address: str, rate: float, seconds: float) -> tuple[float, float]:
        """Answers a second once the queue is full, and requests a second sent.

        It wakes only once a tick, since it takes its time from the cores that it measures.
        """
        host, port = address.split(":")
        links = [socket.create_connection((host, int(port))) for _ in range(CONNECTIONS)]
        free = deque(range(CONNECTIONS))
        received = [b""] * CONNECTIONS
        answers, sent = [], 0
        with selectors.DefaultSelector() as selector:
            for number, link in enumerate(links):
                selector.register(link, selectors.EVENT_READ, number)
            start = time.monotonic()
            while (now := time.monotonic() - start) < seconds or len(free) < CONNECTIONS:
                for key, _ in selector.select(0):
                    received[key.data] += links[key.data].recv(1 << 17)
                    if outcome := self._judge(key.data, received[key.data]):
                        self.outcomes[outcome] += 1
                        answers += [now] * (outcome != "refused" and 0.5 < now < seconds)
                        received[key.data] = b""
                        free.append(key.data)
                while sent < rate * min(now, seconds):
                    number = free.popleft()
                    links[number].sendall(self.cases[number % len(self.cases)][0])
                    sent += 1
                time.sleep(TICK_SECONDS)
        for link in links:
            link.close()
        return len(answers) / (seconds - 0.5), sent / seconds

    def _judge(self, number: int, reply: bytes) -> str | None:
        """None until the reply is whole."""
        header, gap, body = reply.partition(b"\r\n\r\n")
        if not gap or len(body) < int(re.findall(rb"\nContent-Length: (\d+)", header)[0]):
            return None
        if header.startswith(b"HTTP/1.1 503") and b"Retry-After" in header:
            return "refused"
        expected = self.cases[number % len(self.cases)][1]
        pooled = np.frombuffer(body[-expected.nbytes :], np.float32)
        return "right" if abs(pooled - expected).max() < 1e-4 else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    workload, flood = WORKLOADS["bert-16"], Flood()
    kept, offered = [], []
    options = [*workload.options, "--max-queued-requests", 32, "--max-queued-bytes", QUEUE_BYTES]
    with Server(workload.model(), *options, ranks=2) as server:
        requests_per_second(server.address, workload.inputs(), 6, 1)
        before = server.family[0].memory_info().rss
        for _ in range(arguments.rounds):
            peak = requests_per_second(server.address, workload.inputs(), 6, arguments.seconds)
            served, sent = flood.run(server.address, 10 * peak, arguments.seconds)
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
    targets.at_most("the coordinator's growth, to its queue's limit", [growth / QUEUE_BYTES], 1)
    targets.at_most("the ranks' peaks, to their estimates", [max(ranks)], 1)
    targets.finish()


if __name__ == "__main__":
    main()
