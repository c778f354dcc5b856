"""Opens a model the same way for every peer that uses ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime


def open_session(model: str | Path, threads: int, without: Sequence[str] = ()) -> Any:
    """Keeps the defaults: threads that spin, and all graph optimizers but those in `without`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], disabled_optimizers=list(without)
    )
