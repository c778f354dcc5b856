"""Clients that keep a server busy while something happens to it, and check every answer."""

import http.client
import itertools
import json
import threading
import time
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from load import binary_request

Floats = NDArray[np.float32]


class SteadyLoad:
    """Each case is an input "x" and the one output that is right for it.

    A client keeps one connection and never asks twice, so an answer that is lost, repeated or
    another's shows as a problem. Clients stop at the first problem, or after `max_seconds`.
    """

    def __init__(
        self,
        address: str,
        cases: Sequence[tuple[Floats, Floats]],
        max_seconds: float,
        clients: int = 6,
    ) -> None:
        self.answer_times: list[float] = []
        self._address = address
        self._cases = [(binary_request({"x": x}), y) for x, y in cases]
        self._turns = itertools.count()
        self._deadline = time.monotonic() + max_seconds
        self._problems: list[str] = []
        self._clients = [threading.Thread(target=self._client, daemon=True) for _ in range(clients)]

    def __enter__(self) -> Self:
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._deadline = 0
        if error is None:
            for client in self._clients:
                client.join()
            self.check()

    def check(self) -> None:
        if self._problems:
            raise RuntimeError(f"requests failed: {self._problems}")

    def wait_for_answers(self, seconds: float = 60) -> None:
        """Until there have been enough that any request now in flight should be among them."""
        wanted = len(self.answer_times) + 3 * len(self._clients)
        deadline = time.monotonic() + seconds
        while len(self.answer_times) < wanted:
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server has not answered for {seconds} s")
            time.sleep(0.01)

    def _client(self) -> None:
        connection = http.client.HTTPConnection(self._address, timeout=90)
        try:
            while time.monotonic() < self._deadline and not self._problems:
                self._ask(connection)
                self.answer_times.append(time.monotonic())
        except Exception as error:
            self._problems.append(repr(error))
        finally:
            connection.close()

    def _ask(self, connection: http.client.HTTPConnection) -> None:
        (body, headers), wanted = self._cases[next(self._turns) % len(self._cases)]
        connection.request("POST", "/v2/models/m/infer", body, headers)
        reply = connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise RuntimeError(f"{reply.status}: {json.loads(content)['error']}")
        start = int(reply.headers["Inference-Header-Content-Length"])
        answer = np.frombuffer(content[start:], np.float32).reshape(wanted.shape)
        if not np.abs(answer - wanted).max() <= 1e-4 * np.abs(wanted).max():
            raise RuntimeError("a wrong answer")
