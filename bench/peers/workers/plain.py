"""plain MODEL THREADS CONTROL: the whole model in ONNX Runtime, one request after another."""

import sys
import time
from typing import Any

from numpy.typing import NDArray

from .control import Inputs, rounds, serve
from .session import open_session


class Whole:
    def __init__(self, session: Any, inputs: Inputs) -> None:
        self._session, self._inputs = session, inputs
        self._outputs: list[NDArray[Any]] = []

    def run(self, deadline: float) -> list[float]:
        times = []
        for _ in rounds(deadline):
            self._outputs = self._session.run(None, self._inputs)
            times.append(time.monotonic())
        return times

    def answer(self) -> list[NDArray[Any]]:
        return self._outputs


def main() -> None:
    model, threads, control = sys.argv[1:]
    serve(control, lambda inputs: Whole(open_session(model, int(threads)), inputs))


if __name__ == "__main__":
    main()
