"""The front that programs use."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import json
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from . import _text
from ._connection import Connection
from ._errors import InvalidError
from ._options import CallOptions, as_options, as_terms
from ._text import Answer
from ._values import NodeArg, from_tensors, node_arg, to_tensors

type Feed = Mapping[str, Any]
type Names = Sequence[str] | None
type Messages = str | Sequence[Mapping[str, Any]]
type Tokens = Sequence[int] | NDArray[np.integer[Any]]


class Pipeline:
    """A model on ranks, used like an `onnxruntime.InferenceSession`. Thread-safe.

    `model` is a file, a folder or an hf:// address. `options` are those of `stagepipe serve`, with
    underscores: `Pipeline("m.onnx", ranks=4, memory="2GiB")`. It returns when the ranks are ready.
    They end when it is closed or dropped, and when the interpreter ends.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        sess_options: None = None,
        providers: Sequence[str] = (),
        **options: Any,
    ) -> None:
        if sess_options is not None or any(
            each != "CPUExecutionProvider" for each in providers or ()
        ):
            raise InvalidError("give `threads` in place of SessionOptions, and `device` for a GPU")
        if not isinstance(model, str | os.PathLike):
            raise InvalidError(
                "the ranks map their weights from a file; save the model, and give its path"
            )
        self._connection = Connection(os.fspath(model), as_options(options))
        weakref.finalize(self, self._connection.drop)
        core = self._connection.core
        self._inputs = {port[0]: node_arg(port) for port in core.inputs()}
        self._outputs = {port[0]: node_arg(port) for port in core.outputs()}
        self.grpc_address: str | None = None

    def get_inputs(self) -> list[NodeArg]:
        """The model's inputs, each with its `name`, `type` and `shape`."""
        return list(self._inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        """The model's outputs, likewise."""
        return list(self._outputs.values())

    def run(
        self,
        output_names: Names,
        input_feed: Feed,
        run_options: None = None,
        **call: Unpack[CallOptions],
    ) -> list[Any]:
        """One request. Returns the outputs that are named, or with None all of them.

        `timeout` is in seconds, and `priority` 1 goes first. A model with `state` needs
        `sequence_id`, and at the ends `sequence_start` and `sequence_end`.
        """
        if run_options is not None:
            raise InvalidError("ONNX Runtime's RunOptions do not apply; use `timeout` or `submit`")
        return self._outputs_of(self._submit(output_names, input_feed, True, call))

    def _outputs_of(self, future: Future[list[Any]]) -> list[Any]:
        try:
            self._connection.check_may_wait()
            return future.result()
        finally:
            future.cancel()
            del future  # Or an error's traceback would keep the pipeline open.

    def submit(
        self, output_names: Names, input_feed: Feed, **call: Unpack[CallOptions]
    ) -> Future[list[Any]]:
        """As `run`, but returns at once. Cancelling the future drops the work."""
        return self._submit(output_names, input_feed, False, call)

    async def run_async(
        self, output_names: Names, input_feed: Feed, **call: Unpack[CallOptions]
    ) -> list[Any]:
        """As `run`, for asyncio."""
        return await asyncio.wrap_future(self.submit(output_names, input_feed, **call))

    def map(self, feeds: Iterable[Feed], output_names: Names = None) -> Iterator[list[Any]]:
        """Each feed's outputs, in order. It reads only as far ahead as keeps every rank busy."""
        ahead: collections.deque[Future[list[Any]]] = collections.deque()

        def submitted() -> Iterator[Future[list[Any]]]:
            try:
                for feed in feeds:
                    yield self.submit(output_names, feed)
            except Exception as error:  # It takes its turn, after the answers before it.
                failed: Future[list[Any]] = Future()
                failed.set_exception(error)
                yield failed

        try:
            for future in submitted():
                ahead.append(future)
                del future
                while ahead and (ahead[0].done() or len(ahead) >= self._connection.core.capacity()):
                    yield self._outputs_of(ahead.popleft())
            while ahead:
                yield self._outputs_of(ahead.popleft())
        finally:
            for future in ahead:
                future.cancel()

    def _submit(
        self, names: Names, feed: Feed, borrows: bool, call: CallOptions
    ) -> Future[list[Any]]:
        core, terms = self._connection.core, as_terms(**call)
        if unknown := [name for name in names or () if name not in self._outputs]:
            raise InvalidError(
                f"the model has no output {unknown[0]!r}; it has {list(self._outputs)}"
            )
        wanted = [self._outputs[name] for name in names or self._outputs]
        tensors = to_tensors(feed, self._inputs, borrows)
        future: Future[list[Any]] = Future()
        future.add_done_callback(lambda done: terms.cancel() if done.cancelled() else None)

        def listen(letter: Exception | tuple[Any, bool], _kept_open: Pipeline = self) -> None:
            with contextlib.suppress(InvalidStateError):  # It was cancelled.
                if isinstance(letter, Exception):
                    future.set_exception(letter)
                    return
                try:
                    outputs = from_tensors(letter[0], wanted)
                except Exception as error:
                    future.set_exception(error.with_traceback(None))
                else:
                    future.set_result(outputs)

        self._connection.call(lambda number: core.infer(number, tensors, terms), listen, tensors)
        return future

    def _keeping_open[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        yield from items

    @overload
    def generate(self, prompt: str, *, stream: Literal[False] = False, **fields: Any) -> Answer: ...
    @overload
    def generate(self, prompt: str, *, stream: Literal[True], **fields: Any) -> Iterator[str]: ...
    @overload
    def generate(
        self, prompt: Tokens, *, stream: Literal[False] = False, **fields: Any
    ) -> list[int]: ...
    @overload
    def generate(
        self, prompt: Tokens, *, stream: Literal[True], **fields: Any
    ) -> Iterator[int]: ...
    def generate(self, prompt: str | Tokens, *, stream: bool = False, **fields: Any) -> Any:
        """What follows a text, with the fields of /v1/completions; or what follows tokens, with
        those of `generate`. `max_tokens` is 128 unless given. `stream` gives it as it comes.
        """
        fields.setdefault("max_tokens", 128)
        if isinstance(prompt, str):
            return self._complete("/v1/completions", fields | {"prompt": prompt}, stream)
        tokens = _text.tokens(self._connection, fields | {"input_ids": prompt})
        return self._keeping_open(tokens) if stream else list(tokens)

    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[False] = False, **fields: Any
    ) -> Answer: ...
    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[True], **fields: Any
    ) -> Iterator[str]: ...
    def chat(self, messages: Messages, *, stream: bool = False, **fields: Any) -> Any:
        """The answer to OpenAI's messages, or to a user's text, with the fields of
        /v1/chat/completions. `stream` gives its text as it comes.
        """
        listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self._complete("/v1/chat/completions", fields | {"messages": listed}, stream)

    def _complete(self, route: str, fields: dict[str, Any], stream: bool) -> Answer | Iterator[str]:
        if stream:
            return self._keeping_open(_text.pieces(self._connection, route, fields))
        return _text.answer(self._connection, route, fields)

    def embed(self, texts: str | Iterable[str], **fields: Any) -> NDArray[np.float32]:
        """A row for each text, or one text's vector, with the fields of /v1/embeddings."""
        if isinstance(texts, str):
            return self.embed([texts], **fields).reshape(-1)
        return _text.vectors(self._connection, list(texts), fields)

    def report(self) -> dict[str, Any]:
        """Each rank's memory and work, as `stagepipe report --json`."""
        return dict(json.loads(self._connection.core.report_json()))

    def serve(self, **options: Any) -> str:
        """Also answers clients, until it is closed or one stops it. Returns the URL at once.

        `options` are those of `stagepipe serve` about listening, such as `listen="127.0.0.1:0"`.
        """
        url, grpc_address = self._connection.core.serve(as_options(options))
        self.grpc_address = grpc_address or None
        return url

    def wait(self) -> None:
        """Blocks until it is closed: by another thread, or by `stagepipe stop`."""
        self._connection.check_may_wait()
        self._connection.closed.wait()

    def close(self) -> None:
        """Answers the calls that are open, and ends the ranks."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._connection.end() if kind else self._connection.close()
