"""A client for token streams, light enough to share cores with the server that it measures."""

import contextlib
import http.client
import json
from collections.abc import Iterator, Sequence
from typing import Any


def post(address: str, path: str, request: dict[str, Any]) -> Any:
    """The reply's JSON. An error is raised."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=170)) as connection:
        connection.request("POST", path, json.dumps(request))
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"status {reply.status}: {reply.read().decode()}")
        return json.load(reply)


def events(address: str, path: str, request: dict[str, Any]) -> Iterator[Any]:
    """Posts `request`, and yields the JSON of each server-sent event. Errors are raised."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=170)) as connection:
        connection.request("POST", path, json.dumps(request), {"Content-Type": "application/json"})
        with connection.getresponse() as reply:
            if reply.status != 200:
                raise RuntimeError(f"status {reply.status}: {reply.read().decode()}")
            for line in reply:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data:"))
                    if "error" in event:
                        raise RuntimeError(event["error"])
                    yield event


def streamed_tokens(address: str, prompt: Sequence[int], count: int) -> list[int]:
    """A greedy generation by the model "m" of a stagepipe server."""
    request = {"input_ids": prompt, "max_tokens": count}
    stream = events(address, "/v2/models/m/generate_stream", request)
    return [token for event in stream for token in event["output_ids"]]
