"""A worker's end of the control socket. It blocks between requests, and so uses no CPU."""

import contextlib
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

type Inputs = dict[str, NDArray[Any]]


class Worker(Protocol):
    def run(self, deadline: float) -> list[float]:
        """Works until `deadline`, and for two items at least, leaving nothing in flight.

        Returns when each answer came, which for a first stage is never. Times are those of
        `time.monotonic`, which all processes of a host share.
        """

    def answer(self) -> list[NDArray[Any]]:
        """The latest item's outputs. A first stage has none."""


def rounds(deadline: float) -> Iterator[int]:
    """Counts until `deadline`, and to two at least: a rate needs two answers."""
    count = 0
    while count < 2 or time.monotonic() < deadline:
        yield count
        count += 1


def settle() -> None:
    """Waits until thread pools have stopped spinning. To forbid spinning would slow the runs."""
    pause = 0.02
    while True:
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 20:
            return


def peak_rss_bytes() -> int:
    # getrusage would include the parent's peak, which survives exec.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def serve(address: str, load: Callable[[Inputs], Worker]) -> None:
    """Answers crew.py's requests, of which "load" is the first, until it hangs up."""
    with Client(address) as crew, contextlib.suppress(EOFError, ConnectionError):
        _, inputs = crew.recv()
        worker = load(inputs)
        crew.send(None)
        while True:
            match crew.recv():
                case ("run", deadline):
                    times = worker.run(deadline)
                    settle()
                    crew.send(times)
                case ("answer",):
                    crew.send(worker.answer())
                case ("peak",):
                    crew.send(peak_rss_bytes())
                case request:
                    raise ValueError(f"unknown request {request!r}")
