"""Generations, chats and vectors: OpenAI's requests and replies, without a socket."""

from __future__ import annotations

import base64
import copy
import json
import queue
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._connection import Connection
from ._options import as_terms

_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 2048, 2**20


class Answer(str):
    """The text of an answer. `reply` is OpenAI's whole reply, with any tool calls and the usage."""

    reply: dict[str, Any]


def _parts(
    connection: Connection, start: Callable[[int, str, _native.Terms], None], fields: dict[str, Any]
) -> Generator[str]:
    """The call is under way when this returns, and is cancelled if the rest is dropped."""
    terms = as_terms(
        **{name: fields.pop(name) for name in ("priority", "timeout") if name in fields}
    )
    body = json.dumps(fields, ensure_ascii=False, default=lambda array: array.tolist())
    letters: queue.SimpleQueue[Exception | tuple[Any, bool]] = queue.SimpleQueue()

    def read() -> Generator[str]:
        try:
            connection.call(lambda number: start(number, body, terms), letters.put)
            yield ""
            is_last = False
            while not is_last:
                connection.check_may_wait()
                if isinstance(letter := letters.get(), Exception):
                    raise copy.copy(letter)  # Or its traceback would keep the pipeline open.
                part, is_last = letter
                yield part
        finally:
            terms.cancel()

    connection.check_may_wait()
    next(parts := read())
    return parts


def _post(connection: Connection, route: str, fields: dict[str, Any]) -> Generator[str]:
    post = connection.core.post
    return _parts(connection, lambda number, *rest: post(number, route, *rest), fields)


def _reply(connection: Connection, route: str, fields: dict[str, Any]) -> Any:
    return json.loads("".join(_post(connection, route, fields)))


def _text_of(choice: dict[str, Any]) -> str:
    message = choice.get("message") or choice.get("delta") or {}
    return str(message.get("content") or choice.get("text", ""))


def answer(connection: Connection, route: str, fields: dict[str, Any]) -> Answer:
    reply = _reply(connection, route, fields)
    text = Answer(_text_of(reply["choices"][0]))
    text.reply = reply
    return text


def pieces(connection: Connection, route: str, fields: dict[str, Any]) -> Iterator[str]:
    def read(parts: Generator[str]) -> Iterator[str]:
        for line in (line for part in parts for line in part.split("\n")):
            event = json.loads(line.removeprefix("data:")) if line.startswith("data: {") else {}
            for choice in event.get("choices", []):
                if choice["index"] == 0 and (text := _text_of(choice)):
                    yield text

    return read(_post(connection, route, fields | {"stream": True}))


def tokens(connection: Connection, fields: dict[str, Any]) -> Iterator[int]:
    return (int(part) for part in _parts(connection, connection.core.generate, fields))


def _batches(texts: list[str]) -> Iterator[list[str]]:
    start = size = 0
    for end, text in enumerate(texts):
        size += len(text)
        if end > start and (end - start == _TEXTS_AT_ONCE or size > _CHARACTERS_AT_ONCE):
            yield texts[start:end]
            start, size = end, len(text)
    if texts:
        yield texts[start:]


def vectors(
    connection: Connection, texts: list[str], fields: dict[str, Any]
) -> NDArray[np.float32]:
    fields = fields | {"encoding_format": "base64"}
    rows = [
        np.frombuffer(base64.b64decode(each["embedding"]), np.float32)
        for batch in _batches(texts)
        for each in _reply(connection, "/v1/embeddings", fields | {"input": batch})["data"]
    ]
    return np.array(rows) if rows else np.empty((0, 0), np.float32)
