"""Keyword arguments as the command line's options."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

from . import _native
from ._errors import InvalidError

_COMMA_SEPARATED = {"memory", "device", "device-memory"}


class CallOptions(TypedDict, total=False):
    priority: int
    timeout: float | None
    sequence_id: int | str
    sequence_start: bool
    sequence_end: bool


def _text(value: Any, separator: str) -> str:
    return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def as_options(keywords: Mapping[str, Any]) -> list[tuple[str, str]]:
    options: list[tuple[str, str]] = []
    for keyword, value in keywords.items():
        name = keyword.replace("_", "-")
        if isinstance(value, Mapping):
            options += [(name, f"{key}={_text(each, 'x')}") for key, each in value.items()]
        elif isinstance(value, list | tuple) and name not in _COMMA_SEPARATED:
            options += [(name, str(each)) for each in value]
        elif value is not None:
            options.append((name, _text(value, ",")))
    return options


def as_terms(
    *,
    priority: int = 0,
    timeout: float | None = None,
    sequence_id: int | str = 0,
    sequence_start: bool = False,
    sequence_end: bool = False,
) -> _native.Terms:
    if priority < 0 or (not isinstance(sequence_id, str) and sequence_id < 0):
        raise InvalidError("priority and sequence_id must not be negative")
    if timeout is not None and not timeout > 0:
        raise InvalidError("timeout must be a number of seconds above 0, or None")
    microseconds = math.ceil(min(timeout or 0, 1e6) * 1e6)
    return _native.Terms(priority, microseconds, sequence_id, sequence_start, sequence_end)
