"""A load generator that is light enough to share cores with the server that it measures."""

import http.client
import json
import threading
import time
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


def requests_per_second(
    address: str, inputs: dict[str, NDArray[Any]], clients: int, seconds: float
) -> float:
    """Counts from the first answer to the last in time, leaving out the pipeline's filling."""
    body, headers = binary_request(inputs)
    deadline = time.perf_counter() + seconds
    answered: list[float] = []
    failures: list[bytes] = []

    def client() -> None:
        connection = http.client.HTTPConnection(address)
        while time.perf_counter() < deadline:
            connection.request("POST", "/v2/models/m/infer", body, headers)
            reply = connection.getresponse()
            content = reply.read()
            if reply.status != 200:
                failures.append(content)
                break
            answered.append(time.perf_counter())
        connection.close()

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise RuntimeError(f"{len(failures)} requests failed: {failures[0]!r}")
    in_time = [moment for moment in answered if moment <= deadline]
    return (len(in_time) - 1) / (max(in_time) - min(in_time))
