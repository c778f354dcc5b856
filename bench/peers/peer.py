"""Checks and measures one peer on one workload."""

import contextlib
import functools
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .crew import Crew
from .launch import prepare
from .workers.session import open_session
from .workloads import WORKLOADS

WARM_UP_SECONDS = 0.5
TOLERANCE = 1e-3


@functools.cache
def expected(name: str) -> list[NDArray[Any]]:
    workload = WORKLOADS[name]
    return list(open_session(workload.model(), threads=1).run(None, workload.inputs()))


class Peer:
    """Inside `with`, it is loaded, checked and warm, and sleeps between calls."""

    def __init__(self, kind: str, workload: str) -> None:
        self.kind, self.workload = kind, workload

    def __enter__(self) -> Self:
        workload = WORKLOADS[self.workload]
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peer-")))
            self._crew = stack.enter_context(contextlib.closing(Crew(folder)))
            self._crew.start(prepare(self.kind, workload, folder))
            self._crew.ask("load", workload.inputs())
            self._run(WARM_UP_SECONDS)
            self._check()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def rates(self, seconds: float) -> list[float]:
        """Each answering worker's, from its first answer to its last in time."""
        return [(len(times) - 1) / (times[-1] - times[0]) for times in self._run(seconds)]

    def items_per_second(self, seconds: float) -> float:
        return sum(self.rates(seconds))

    def latency_seconds(self, seconds: float) -> float:
        """The median time of a request. Only for the kinds that take one request at a time."""
        if self.kind not in ("single", "threads"):
            raise ValueError(f"{self.kind} has several requests in flight")
        (times,) = self._run(seconds)
        return statistics.median(end - start for start, end in itertools.pairwise(times))

    def peak_rss_bytes(self) -> int:
        """Of the largest worker, since it started: loading counts."""
        return int(max(self._crew.ask("peak")))

    def pids(self) -> list[int]:
        """Of the processes that were started: the workers, or their launcher."""
        return self._crew.pids()

    def _run(self, seconds: float) -> list[list[float]]:
        """When each answering worker's answers came: those in time, or else its first two."""
        deadline = time.monotonic() + seconds
        return [
            times[: max(2, sum(moment <= deadline for moment in times))]
            for times in self._crew.ask("run", deadline)
            if times
        ]

    def _check(self) -> None:
        answers = [answer for answer in self._crew.ask("answer") if answer]
        if not answers:
            raise RuntimeError(f"{self.kind} gave no answer for {self.workload}")
        for answer in answers:
            for actual, wanted in zip(answer, expected(self.workload), strict=True):
                np.testing.assert_allclose(
                    actual,
                    wanted,
                    rtol=TOLERANCE,
                    atol=TOLERANCE,
                    err_msg=f"{self.kind} differs from ONNX Runtime on {self.workload}",
                    strict=True,
                )
