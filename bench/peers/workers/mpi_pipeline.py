"""mpi_pipeline FIRST SECOND CONTROL: a model's two halves in ONNX Runtime, joined by mpi4py."""

import sys
import time
import traceback
from collections import deque
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from .control import Inputs, rounds, serve
from .session import open_session

IN_FLIGHT = 4
DATA, STOP = 0, 1
WORLD = MPI.COMM_WORLD


class First:
    """Sends ONNX Runtime's own output buffers, without a copy."""

    def __init__(self, session: Any, inputs: Inputs) -> None:
        self._session, self._inputs = session, inputs
        names = [output.name for output in session.get_outputs()]
        self._values = len(names)
        WORLD.send(dict(zip(names, session.run(None, inputs), strict=True)), dest=1)

    def run(self, deadline: float) -> list[float]:
        # A request keeps its buffer alive.
        sending: deque[list[Any]] = deque()
        for _ in rounds(deadline):
            values = self._session.run(None, self._inputs)
            sending.append([WORLD.Isend(value, 1, DATA) for value in values])
            if len(sending) > IN_FLIGHT:
                MPI.Request.Waitall(sending.popleft())
        # One for each receive that the second stage has posted.
        sending.append([WORLD.Isend(b"", 1, STOP) for _ in range(IN_FLIGHT * self._values)])
        for requests in sending:
            MPI.Request.Waitall(requests)
        return []

    def answer(self) -> list[NDArray[Any]]:
        return []


class Second:
    """Keeps receives posted into a ring of buffers, which ONNX Runtime reads in place."""

    def __init__(self, session: Any) -> None:
        self._session = session
        sample: Inputs = WORLD.recv(source=0)
        self._ring = [
            {name: np.zeros_like(value) for name, value in sample.items()} for _ in range(IN_FLIGHT)
        ]
        self._outputs: list[NDArray[Any]] = []

    def run(self, deadline: float) -> list[float]:
        def post(buffers: Inputs) -> tuple[Inputs, list[Any]]:
            return buffers, [WORLD.Irecv(value, 0, MPI.ANY_TAG) for value in buffers.values()]

        receiving = deque(map(post, self._ring))
        statuses = [MPI.Status() for _ in self._ring[0]]
        times = []
        while receiving:
            buffers, requests = receiving.popleft()
            MPI.Request.Waitall(requests, statuses)
            if statuses[0].tag == DATA:
                self._outputs = self._session.run(None, buffers)
                times.append(time.monotonic())
                receiving.append(post(buffers))
        return times

    def answer(self) -> list[NDArray[Any]]:
        return self._outputs


def main() -> None:
    *halves, control = sys.argv[1:]
    # The shapes declared at the cut enable this fusion, which is slower than what it replaces.
    session = open_session(halves[WORLD.rank], threads=1, without=["SkipLayerNormFusion"])
    serve(control, lambda inputs: Second(session) if WORLD.rank else First(session, inputs))


if __name__ == "__main__":
    try:
        main()
    except Exception:
        # A plain exit would wait in MPI_Finalize for a rank that is waiting for this one.
        traceback.print_exc()
        WORLD.Abort(1)
