"""A load generator that is light enough to share cores with the server that it measures."""

import contextlib
import http.client
import itertools
import json
import statistics
import time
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


def post(connection: http.client.HTTPConnection, body: bytes, headers: dict[str, str]) -> None:
    connection.request("POST", "/v2/models/m/infer", body, headers)
    reply = connection.getresponse()
    content = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"a request failed: {content!r}")


def requests_per_second(
    address: str, inputs: dict[str, NDArray[Any]], clients: int, seconds: float
) -> float:
    """Counts from the first answer to the last in time, leaving out the pipeline's filling."""
    body, headers = binary_request(inputs)
    deadline = time.perf_counter() + seconds
    answered: list[float] = []

    def client(_: int) -> None:
        with contextlib.closing(http.client.HTTPConnection(address)) as connection:
            while time.perf_counter() < deadline:
                post(connection, body, headers)
                answered.append(time.perf_counter())

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    in_time = [moment for moment in answered if moment <= deadline]
    return (len(in_time) - 1) / (max(in_time) - min(in_time))


def median_seconds(address: str, inputs: dict[str, NDArray[Any]], seconds: float) -> float:
    """Of one request at a time, leaving out the first."""
    body, headers = binary_request(inputs)
    deadline = time.perf_counter() + seconds
    answered: list[float] = []
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        while len(answered) < 2 or answered[-1] < deadline:
            post(connection, body, headers)
            answered.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(answered))
