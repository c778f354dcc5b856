"""A decoder with seeded weights, laid out as Microsoft's builder does it. By default it is tiny."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from graph_writer import GraphWriter

VOCABULARY = 97
Matrix = tuple[list[str], dict[str, Any]]


@dataclass
class FusedDecoder:
    """`bits` of 0 leaves the matrices as floats. `zeros` is None, "packed" or "floats".

    `attention` adds to the attributes of each GroupQueryAttention. With another `operator`, the
    rotation is a node of its own. Past `switch` tokens, an If picks other rotary tables. With
    `experts`, each perceptron is a mixture as in GPT-OSS, and `mixing` adds to its attributes. The
    `recurrent` layers have a convolution and a linear attention, as in Qwen3.5. Only the `windowed`
    ones have a window of 24.
    """

    layers: int = 4
    heads: int = 4
    cache_heads: int = 2
    size: int = 16
    inner: int = 96
    vocabulary: int = VOCABULARY
    positions: int = 1024
    floats: type = np.float32
    bits: int = 0
    block: int = 32
    zeros: str | None = None
    bias: bool = False
    accuracy_level: int = 0
    tied: bool = False
    joined: bool = True
    operator: str = "GroupQueryAttention"
    attention: dict[str, Any] = field(default_factory=dict)
    turned_pairs: int = 8
    sinks: bool = False
    switch: int = 0
    pruned: bool = False
    experts: int = 0
    chosen: int = 2
    mixing: dict[str, Any] = field(default_factory=dict)
    recurrent: tuple[int, ...] = ()
    windowed: tuple[int, ...] = ()

    def save(self, path: Path) -> Path:
        self._graph = GraphWriter(self.floats)
        self._width = self.heads * self.size
        length = self._graph.add(
            "Gather", [self._graph.add("Shape", ["attention_mask"]), self._graph.number(1)]
        )
        last = self._graph.add("ReduceSum", ["attention_mask", self._graph.number([1])], keepdims=0)
        self._lengths = [
            self._graph.add("Cast", [value], to=TensorProto.INT32)
            for value in (self._graph.add("Sub", [last, self._graph.number([1])]), length)
        ]
        self._tables = self._rotary_tables(length)
        head = self._matrix(self._width, self.vocabulary, 2)
        hidden = self._embed(head)
        for layer in range(self.layers):
            mix = self._recur if layer in self.recurrent else self._attend
            hidden = self._graph.add("Add", [hidden, mix(layer, self._norm(hidden))])
            hidden = self._graph.add("Add", [hidden, self._perceptron(self._norm(hidden))])
        hidden = self._norm(hidden)
        if self.pruned:
            row = self._graph.add("Gather", [hidden, self._graph.number(-1)], axis=1)
            hidden = self._graph.add("Unsqueeze", [row, self._graph.number([1])])
        self._product(hidden, head)
        self._graph.nodes[-1].output[0] = "logits"
        onnx.save(self._model(), path)
        return path

    def _model(self) -> onnx.ModelProto:
        declare = helper.make_tensor_value_info
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.floats))
        grouped = self.operator == "GroupQueryAttention"
        rows = {"input_ids": "new", "attention_mask": "total"} | (
            {} if grouped else {"position_ids": "new"}
        )
        inputs = [declare(name, TensorProto.INT64, ["batch", axis]) for name, axis in rows.items()]
        outputs = [declare("logits", kind, ["batch", "rows", self.vocabulary])]
        size = "kv_cache_dim" if grouped else self.size
        attending = [i for i in range(self.layers) if i not in self.recurrent]
        for cache in (f"{i}.{part}" for i in attending for part in ("key", "value")):
            inputs.append(
                declare(f"past_key_values.{cache}", kind, ["batch", self.cache_heads, "past", size])
            )
            outputs.append(
                declare(f"present.{cache}", kind, ["batch", self.cache_heads, "total", size])
            )
        states = {"conv": [2 * self._width, 3], "recurrent": [self.heads, self.size, self.size]}
        for layer in self.recurrent:
            for name, shape in states.items():
                inputs.append(declare(f"past.{layer}.{name}", kind, ["batch", *shape]))
                outputs.append(declare(f"present.{layer}.{name}", kind, ["batch", *shape]))
        return self._graph.model(inputs, outputs, 23 if self.operator == "Attention" else 21)

    def _rotary_tables(self, length: str) -> list[str]:
        def tables(rows: int, base: float) -> list[NDArray[Any]]:
            angles = np.arange(rows)[:, None] * base ** -np.linspace(0, 1, self.turned_pairs)
            return [function(angles).astype(self.floats) for function in (np.cos, np.sin)]

        def branch(name: str, rows: int, base: float) -> onnx.GraphProto:
            nodes = [
                helper.make_node(
                    "Constant", [], [f"{name}{i}"], value=numpy_helper.from_array(table)
                )
                for i, table in enumerate(tables(rows, base))
            ]
            declared = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
            return helper.make_graph(nodes, name, [], declared)

        if not self.switch:
            return [self._graph.weight(table) for table in tables(self.positions, 100.0)]
        is_long = self._graph.add("Greater", [length, self._graph.number(self.switch)])
        long, short = branch("long", self.positions, 5000.0), branch("short", self.switch, 100.0)
        return [
            self._graph.add("If", [is_long], ["sines"], then_branch=long, else_branch=short),
            "sines",
        ]

    def _matrix(self, depth: int, columns: int, gain: float = 1.0) -> Matrix:
        """The inputs and the attributes of a product with it."""
        if not self.bits:
            return [self._graph.normal(depth, columns, scale=gain / depth**0.5)], {}
        blocks, levels = -(-depth // self.block), 2**self.bits
        codes = self._graph.random.integers(
            256, size=(columns, blocks, self.block * self.bits // 8), dtype=np.uint8
        )
        signs = self._graph.random.choice([-1, 1], (columns, blocks))
        scales = signs * self._graph.random.uniform(2, 4, signs.shape) * gain / levels / depth**0.5
        inputs = [
            self._graph.weight(codes),
            self._graph.weight(scales.astype(self.floats)),
            "",
            "",
            "",
        ]
        if self.zeros == "floats":
            inputs[2] = self._graph.normal(columns, blocks, mean=levels / 2)
        if self.zeros == "packed":
            shape = (columns, -(-blocks * self.bits // 8))
            inputs[2] = self._graph.weight(
                self._graph.random.integers(256, size=shape, dtype=np.uint8)
            )
        if self.bias:
            inputs[4] = self._graph.normal(columns, scale=0.3)
        sizes = {"K": depth, "N": columns, "bits": self.bits, "block_size": self.block}
        return inputs, sizes | {"accuracy_level": self.accuracy_level}

    def _product(self, rows: str, matrix: Matrix) -> str:
        inputs, attributes = matrix
        return self._graph.add(
            "MatMulNBits" if self.bits else "MatMul", [rows, *inputs], **attributes
        )

    def _embed(self, head: Matrix) -> str:
        if not self.tied:
            return self._graph.add(
                "Gather", [self._graph.normal(self.vocabulary, self._width), "input_ids"]
            )
        (codes, scales, *_), _ = head
        table = self._graph.add(
            "Reshape", [codes, self._graph.number([self.vocabulary, self._width // 2])]
        )
        return self._graph.add(
            "GatherBlockQuantized", [table, "input_ids", scales], bits=4, block_size=self.block
        )

    def _norm(self, rows: str) -> str:
        scale = self._graph.normal(self._width, scale=0.1, mean=1)
        return self._graph.add("SimplifiedLayerNormalization", [rows, scale], axis=-1, epsilon=1e-5)

    def _attend(self, layer: int, rows: str) -> str:
        """Sharp and loud, so that a fault anywhere in a cache soon changes a token."""
        widths = [self._width, *2 * [self.cache_heads * self.size]]
        if self.joined and self.operator == "GroupQueryAttention":
            parts = [self._product(rows, self._matrix(self._width, sum(widths), 1.5)), "", ""]
        else:
            parts = [self._product(rows, self._matrix(self._width, each, 1.5)) for each in widths]
        pasts = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        presents = [f"present.{layer}.{part}" for part in ("key", "value")]
        if self.operator == "GroupQueryAttention":
            sinks = ["", "", self._graph.normal(self.heads, mean=2)] if self.sinks else []
            inputs = [*parts, *pasts, *self._lengths, *self._tables, *sinks]
            settings: dict[str, Any] = {
                "num_heads": self.heads,
                "kv_num_heads": self.cache_heads,
                "do_rotary": 1,
                "local_window_size": 24 if layer in self.windowed else -1,
            }
        else:
            parts[:2] = [
                self._graph.add("RotaryEmbedding", [part, "position_ids", *self._tables])
                for part in parts[:2]
            ]
            inputs, settings = {
                "MultiHeadAttention": (
                    [*parts, "", "", "", *pasts],
                    {"num_heads": self.heads, "unidirectional": 1},
                ),
                "Attention": (
                    [*parts, "", *pasts],
                    {"q_num_heads": self.heads, "kv_num_heads": self.cache_heads, "is_causal": 1},
                ),
            }[self.operator]
        mixed = self._graph.add(self.operator, inputs, presents, **settings | self.attention)
        return self._product(mixed, self._matrix(self._width, self._width, 1.5))

    def _recur(self, layer: int, rows: str) -> str:
        """Its state decays slowly, so that a fault in it lasts."""
        graph, width, half = self._graph, self._width, self.heads // 2
        both = self._product(rows, self._matrix(width, 2 * width, 1.5))
        inputs = [graph.add("Transpose", [both], perm=[0, 2, 1]), graph.normal(2 * width, 1, 4)]
        inputs += [graph.normal(2 * width) if self.bias else "", f"past.{layer}.conv"]
        both = graph.add(
            "CausalConvWithState", inputs, [f"present.{layer}.conv"], activation="silu"
        )
        keys, values = f"keys {layer}", f"values {layer}"
        parts = [
            graph.add("Transpose", [both], perm=[0, 2, 1]),
            graph.number([width // 2] * 2 + [width]),
        ]
        queries = graph.add("Split", parts, [keys, values], axis=-1)
        keys = graph.add("Reshape", [keys, graph.number([0, 0, half, self.size])])
        keys = graph.add(
            "Reshape", [graph.add("LpNormalization", [keys]), graph.number([0, 0, -1])]
        )
        decays, rates = (
            graph.add("Sigmoid", [self._product(rows, self._matrix(width, self.heads))])
            for _ in range(2)
        )
        decays = graph.add("Mul", [decays, graph.normal(1, scale=0, mean=-0.03)])
        inputs = [queries, keys, values, f"past.{layer}.recurrent", decays, rates]
        state = [f"present.{layer}.recurrent"]
        mixed = graph.add(
            "LinearAttention", inputs, state, q_num_heads=half, kv_num_heads=self.heads
        )
        return self._product(mixed, self._matrix(width, width))

    def _stack(self, depth: int, columns: int) -> list[str]:
        """One matrix of every expert, with its scales and its bias."""
        graph, shape = self._graph, (self.experts, columns)
        bias = graph.normal(*shape, scale=0.3) if self.bias else ""
        if not self.bits:
            return [graph.normal(*shape, depth, scale=depth**-0.5), bias]
        codes = graph.random.integers(256, size=(*shape, depth * self.bits // 8), dtype=np.uint8)
        scales = graph.normal(*shape, depth // self.block, scale=3 / 2**self.bits / depth**0.5)
        return [graph.weight(codes), scales, bias]

    def _mixture(self, rows: str) -> str:
        logits = self._product(rows, self._matrix(self._width, self.experts))
        routes = self._graph.add("Reshape", [logits, self._graph.number([-1, self.experts])])
        stacks = [*self._stack(self._width, 2 * self.inner), *self._stack(self.inner, self._width)]
        settings: dict[str, Any] = {"activation_type": "swiglu", "swiglu_fusion": 1}
        settings |= {"k": self.chosen, "normalize_routing_weights": 1} | self.mixing
        if self.bits:
            settings |= {"expert_weight_bits": self.bits, "block_size": self.block}
        return self._graph.add("QMoE" if self.bits else "MoE", [rows, routes, *stacks], **settings)

    def _perceptron(self, rows: str) -> str:
        if self.experts:
            return self._mixture(rows)
        gate, up = (self._product(rows, self._matrix(self._width, self.inner)) for _ in range(2))
        silu = self._graph.add("Mul", [gate, self._graph.add("Sigmoid", [gate])])
        return self._product(
            self._graph.add("Mul", [silu, up]), self._matrix(self.inner, self._width)
        )
