"""Writes an ONNX graph with seeded weights, a node at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

CONTRIB: tuple[str, ...] = (
    "NBits",
    "Quantized",
    "QueryAttention",
    "HeadAttention",
    "Embedding",
    "MoE",
)
CONTRIB += ("WithState", "LinearAttention")


class GraphWriter:
    """Each call gives the name of the value that it made."""

    def __init__(self, floats: type = np.float32) -> None:
        self.floats = floats
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def add(
        self, operator: str, inputs: Sequence[str], more: Sequence[str] = (), **attributes: Any
    ) -> str:
        """`more` are its further outputs."""
        name = f"{operator}_{len(self.nodes)}"
        domain = "com.microsoft" if operator.endswith(CONTRIB) else ""
        self.nodes.append(
            helper.make_node(operator, inputs, [name, *more], name, domain=domain, **attributes)
        )
        return name

    def weight(self, array: NDArray[Any]) -> str:
        self._weights.append(numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def number(self, numbers: int | Sequence[int]) -> str:
        return self.weight(np.array(numbers, np.int64))

    def normal(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> str:
        return self.weight((mean + scale * self.random.normal(size=shape)).astype(self.floats))

    def model(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        opset: int = 17,
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "generated", inputs, outputs, self._weights)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
