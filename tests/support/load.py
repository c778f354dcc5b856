"""A load generator that is light enough to share cores with the server that it measures."""

import contextlib
import itertools
import json
import re
import socket
import statistics
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype


def binary_request(inputs: dict[str, NDArray[Any]]) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a KServe request, with binary tensors both ways."""
    header = {
        "inputs": [
            {
                "name": name,
                "datatype": np_to_triton_dtype(array.dtype),
                "shape": array.shape,
                "parameters": {"binary_data_size": array.nbytes},
            }
            for name, array in inputs.items()
        ],
        "parameters": {"binary_data_output": True},
    }
    text = json.dumps(header).encode()
    body = text + b"".join(array.tobytes() for array in inputs.values())
    return body, {"Inference-Header-Content-Length": str(len(text))}


def answer_times(address: str, inputs: dict[str, NDArray[Any]]) -> Generator[float]:
    """Asks again whenever it is resumed. `http.client` would cost small models a few percent."""
    body, headers = binary_request(inputs)
    headers |= {"Host": address, "Content-Length": str(len(body))}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    request = f"POST /v2/models/m/infer HTTP/1.1\r\n{lines}\r\n".encode() + body
    host, port = address.split(":")
    with (
        socket.create_connection((host, int(port))) as connection,
        connection.makefile("rb") as replies,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            connection.sendall(request)
            head = b""
            while (line := replies.readline()).strip():
                head += line
            length = re.search(rb"(?im)^content-length: *(\d+)", head)
            size = int(length[1]) if length else 0
            content = replies.read(size)
            if not head.startswith(b"HTTP/1.1 200") or len(content) < size:
                raise RuntimeError(f"a request failed: {head + content[:1000]!r}")
            yield time.perf_counter()


def load(
    address: str, inputs: dict[str, NDArray[Any]], clients: int, deadline: float
) -> list[list[float]]:
    """For each client, when its answers came: up to the first that is late, and at least two."""

    def client(_: int) -> list[float]:
        times: list[float] = []
        with contextlib.closing(answer_times(address, inputs)) as answers:
            while len(times) < 2 or times[-1] <= deadline:
                times.append(next(answers))
        return times

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(client, range(clients)))


def rate_of(times: list[float]) -> float:
    return (len(times) - 1) / (max(times) - min(times))


def requests_per_second(
    address: str, inputs: dict[str, NDArray[Any]], clients: int, seconds: float
) -> float:
    """Counts from the first answer to the last in time, leaving out the pipeline's filling."""
    deadline = time.perf_counter() + seconds
    answered = itertools.chain(*load(address, inputs, clients, deadline))
    return rate_of([moment for moment in answered if moment <= deadline])


def rate_in_bursts(
    address: str, inputs: dict[str, NDArray[Any]], clients: int, seconds: float
) -> float:
    """For answers that come together, as merged ones and those of replicas do. Each client counts
    from its own first answer to its last in time, or else to its second.
    """
    answered = load(address, inputs, clients, time.perf_counter() + seconds)
    return sum(rate_of(times[: max(2, len(times) - 1)]) for times in answered)


def median_seconds(address: str, inputs: dict[str, NDArray[Any]], seconds: float) -> float:
    """Of one request at a time, leaving out the first."""
    (times,) = load(address, inputs, 1, time.perf_counter() + seconds)
    return statistics.median(end - start for start, end in itertools.pairwise(times))
