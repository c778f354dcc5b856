"""Python's values as the engine's tensors, and back, the way that ONNX Runtime has them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InvalidError, UnsupportedError

_STRING, _BFLOAT16 = 8, 16
_TENSOR, _SEQUENCE, _MAP, _OPTIONAL = range(4)
# NumPy's names, by ONNX's numbers.
_NAMES = "float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64"
_DTYPES = dict(enumerate([*_NAMES.split(), "complex64", "complex128", "bfloat16"], start=1))
_NUMBERS = {name: number for number, name in _DTYPES.items()}
_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as `onnxruntime.NodeArg`."""

    name: str
    type: str
    shape: list[int | str | None]
    _kind: int = field(repr=False)
    _dtype: str | None = field(repr=False)


def node_arg(port: _native.Port) -> NodeArg:
    name, kind, number, shape = port
    dtype = _DTYPES.get(number)
    element = _ONNX_NAMES.get(dtype, dtype) if dtype else f"type {number}"
    described = (f"tensor({element})", "seq", "map", "optional")[kind]
    return NodeArg(name, described, shape, kind, dtype)


def _as_array(value: Any, port: NodeArg | None) -> NDArray[Any]:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    # Python's own numbers take the input's type, if that loses no more than precision.
    array = np.asarray(value)
    if port is None or port._dtype in (None, "bfloat16"):
        return array
    typed = np.asarray(value, port._dtype)
    return typed if typed.dtype.kind in "fcO" or np.array_equal(typed, array) else array


def _tensor(name: str, array: NDArray[Any], borrows: bool) -> _native.Tensor:
    if array.dtype.kind in "OSUT":
        texts = [each.decode() if isinstance(each, bytes) else each for each in array.flat]
        if not all(isinstance(each, str) for each in texts):
            raise ValueError("an array of objects must hold only strings")
        "".join(texts).encode()  # Half a surrogate pair has no UTF-8.
        return name, _STRING, list(array.shape), [str(each) for each in texts]
    if array.dtype.name not in _NUMBERS:
        raise ValueError(f"ONNX has no type {array.dtype}")
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    plain = array.astype(dtype, order="C", copy=not borrows)
    return name, _NUMBERS[dtype.name], list(array.shape), plain.reshape(-1).view(np.uint8)


def _parts(name: str, value: Any, port: NodeArg | None) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, Mapping):
        values = np.array(list(value.values()))
        yield f"{name}/keys", np.array(list(value))
        yield f"{name}/values", values.astype("f4") if values.dtype.kind == "f" else values
    elif port and port._kind == _SEQUENCE:
        for index, each in enumerate(value):
            yield from _parts(f"{name}/{index}", each, None)
    elif value is not None:
        yield name, _as_array(value, port)


def to_tensors(
    feed: Mapping[str, Any], ports: Mapping[str, NodeArg], borrows: bool
) -> list[_native.Tensor]:
    """Unless it `borrows`, it copies: even a read-only view may change before it is read."""
    if not isinstance(feed, Mapping):
        raise InvalidError(
            f"inputs must be a dict by name, such as {{{next(iter(ports), 'x')!r}: array}}"
        )
    tensors: list[_native.Tensor] = []
    for name, value in feed.items():
        try:
            if not isinstance(name, str):
                raise TypeError("its name must be a string")
            tensors += [_tensor(*part, borrows) for part in _parts(name, value, ports.get(name))]
        except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidError(f"input {name!r}: {error}") from error
    return tensors


def _array(tensor: _native.Tensor) -> NDArray[Any]:
    name, number, shape, content = tensor
    if isinstance(content, list):
        return np.array([each.decode() for each in content], object).reshape(shape)
    if number == _BFLOAT16:  # NumPy lacks it, and float32 holds it exactly.
        return (content.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if number not in _DTYPES:
        raise UnsupportedError(f"NumPy has no type for output {name!r}; cast it in the model")
    return content.view(_DTYPES[number]).reshape(shape)


def _nested(parts: list[tuple[list[str], NDArray[Any]]]) -> Any:
    """Of a sequence or a map, whose tensors have paths such as 0/keys."""
    by_path = {"/".join(path): array for path, array in parts}
    if "" in by_path:
        return by_path[""]
    if "keys" in by_path:
        return dict(zip(by_path["keys"].tolist(), by_path["values"].tolist(), strict=True))
    members = itertools.groupby(parts, lambda part: part[0][0])
    return [_nested([(path[1:], array) for path, array in group]) for _, group in members]


def from_tensors(tensors: list[_native.Tensor], wanted: list[NodeArg]) -> list[Any]:
    by_name = {tensor[0]: tensor for tensor in tensors}

    def value(port: NodeArg) -> Any:
        if port.name in by_name:
            return _array(by_name[port.name])
        parts = [
            (name.removeprefix(port.name + "/").split("/"), _array(tensor))
            for name, tensor in by_name.items()
            if name.startswith(port.name + "/")
        ]
        return None if port._kind == _OPTIONAL and not parts else _nested(parts)

    return [value(port) for port in wanted]
