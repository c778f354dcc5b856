"""Runs an ONNX model as a pipeline over MPI ranks. Start at `Pipeline`."""

from ._errors import (
    ClosedError,
    DoesNotFitError,
    Error,
    InvalidError,
    NodeError,
    OverloadedError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from ._native import version as __version__
from ._pipeline import Pipeline
from ._plan import Plan, plan
from ._text import Answer
from ._values import NodeArg

__all__ = [
    "Answer",
    "ClosedError",
    "DoesNotFitError",
    "Error",
    "InvalidError",
    "NodeArg",
    "NodeError",
    "OverloadedError",
    "Pipeline",
    "Plan",
    "TimedOutError",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "plan",
]
