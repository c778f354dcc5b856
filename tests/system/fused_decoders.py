"""A tiny decoder with seeded weights, laid out as Microsoft's builder lays them out."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 97


@dataclass
class FusedDecoder:
    """`bits` of 0 leaves the matrices as floats. `zeros` is None, "packed" or "floats".

    `attention` adds to the attributes of each GroupQueryAttention. With another `operator`, the
    rotation is a node of its own. Past `switch` tokens, an If picks other rotary tables.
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
    attention: dict = field(default_factory=dict)
    turned_pairs: int = 8
    sinks: bool = False
    switch: int = 0
    pruned: bool = False

    def save(self, path):
        self._random = np.random.default_rng(0)
        self._nodes, self._weights = [], []
        self._width = self.heads * self.size
        length = self._add("Gather", [self._add("Shape", ["attention_mask"]), self._number(1)])
        last = self._add("ReduceSum", ["attention_mask", self._number([1])], keepdims=0)
        self._lengths = [
            self._add("Cast", [value], to=TensorProto.INT32)
            for value in (self._add("Sub", [last, self._number([1])]), length)
        ]
        self._tables = self._rotary_tables(length)
        head = self._matrix(self._width, self.vocabulary, 2)
        hidden = self._embed(head)
        for layer in range(self.layers):
            hidden = self._add("Add", [hidden, self._attend(layer, self._norm(hidden))])
            hidden = self._add("Add", [hidden, self._perceptron(self._norm(hidden))])
        hidden = self._norm(hidden)
        if self.pruned:
            row = self._add("Gather", [hidden, self._number(-1)], axis=1)
            hidden = self._add("Unsqueeze", [row, self._number([1])])
        self._product(hidden, head)
        self._nodes[-1].output[0] = "logits"
        onnx.save(self._model(), path)
        return path

    def _model(self):
        declare = helper.make_tensor_value_info
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.floats))
        grouped = self.operator == "GroupQueryAttention"
        rows = {"input_ids": "new", "attention_mask": "total"} | (
            {} if grouped else {"position_ids": "new"}
        )
        inputs = [declare(name, TensorProto.INT64, ["batch", axis]) for name, axis in rows.items()]
        outputs = [declare("logits", kind, ["batch", "rows", self.vocabulary])]
        size = "kv_cache_dim" if grouped else self.size
        for cache in (f"{i}.{part}" for i in range(self.layers) for part in ("key", "value")):
            inputs.append(
                declare(f"past_key_values.{cache}", kind, ["batch", self.cache_heads, "past", size])
            )
            outputs.append(
                declare(f"present.{cache}", kind, ["batch", self.cache_heads, "total", size])
            )
        graph = helper.make_graph(self._nodes, "decoder", inputs, outputs, self._weights)
        version = 23 if self.operator == "Attention" else 21
        opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _add(self, operator, inputs, more_outputs=(), **attributes):
        name = f"{operator}_{len(self._nodes)}"
        contrib = ("NBits", "Quantized", "QueryAttention", "HeadAttention", "Embedding")
        domain = "com.microsoft" if operator.endswith(contrib) else ""
        self._nodes.append(
            helper.make_node(
                operator, inputs, [name, *more_outputs], name, domain=domain, **attributes
            )
        )
        return name

    def _weight(self, array):
        self._weights.append(numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def _number(self, numbers):
        return self._weight(np.array(numbers, np.int64))

    def _normal(self, *shape, scale=1.0, mean=0.0):
        return self._weight((mean + scale * self._random.normal(size=shape)).astype(self.floats))

    def _rotary_tables(self, length):
        def tables(rows, base):
            angles = np.arange(rows)[:, None] * base ** -np.linspace(0, 1, self.turned_pairs)
            return [function(angles).astype(self.floats) for function in (np.cos, np.sin)]

        def branch(name, rows, base):
            nodes = [
                helper.make_node(
                    "Constant", [], [f"{name}{i}"], value=numpy_helper.from_array(table)
                )
                for i, table in enumerate(tables(rows, base))
            ]
            declared = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
            return helper.make_graph(nodes, name, [], declared)

        if not self.switch:
            return [self._weight(table) for table in tables(self.positions, 100.0)]
        is_long = self._add("Greater", [length, self._number(self.switch)])
        long, short = branch("long", self.positions, 5000.0), branch("short", self.switch, 100.0)
        return [self._add("If", [is_long], ["sines"], then_branch=long, else_branch=short), "sines"]

    def _matrix(self, depth, columns, gain=1.0):
        """The inputs and the attributes of a product with it."""
        if not self.bits:
            return [self._normal(depth, columns, scale=gain / depth**0.5)], {}
        blocks, levels = -(-depth // self.block), 2**self.bits
        codes = self._random.integers(
            256, size=(columns, blocks, self.block * self.bits // 8), dtype=np.uint8
        )
        signs = self._random.choice([-1, 1], (columns, blocks))
        scales = signs * self._random.uniform(2, 4, signs.shape) * gain / levels / depth**0.5
        inputs = [self._weight(codes), self._weight(scales.astype(self.floats)), "", "", ""]
        if self.zeros == "floats":
            inputs[2] = self._normal(columns, blocks, mean=levels / 2)
        if self.zeros == "packed":
            shape = (columns, -(-blocks * self.bits // 8))
            inputs[2] = self._weight(self._random.integers(256, size=shape, dtype=np.uint8))
        if self.bias:
            inputs[4] = self._normal(columns, scale=0.3)
        sizes = {"K": depth, "N": columns, "bits": self.bits, "block_size": self.block}
        return inputs, sizes | {"accuracy_level": self.accuracy_level}

    def _product(self, rows, matrix):
        inputs, attributes = matrix
        return self._add("MatMulNBits" if self.bits else "MatMul", [rows, *inputs], **attributes)

    def _embed(self, head):
        if not self.tied:
            return self._add("Gather", [self._normal(self.vocabulary, self._width), "input_ids"])
        (codes, scales, *_), _ = head
        table = self._add("Reshape", [codes, self._number([self.vocabulary, self._width // 2])])
        return self._add(
            "GatherBlockQuantized", [table, "input_ids", scales], bits=4, block_size=self.block
        )

    def _norm(self, rows):
        scale = self._normal(self._width, scale=0.1, mean=1)
        return self._add("SimplifiedLayerNormalization", [rows, scale], axis=-1, epsilon=1e-5)

    def _attend(self, layer, rows):
        """Sharp and loud, so that a fault anywhere in a cache soon changes a token."""
        widths = [self._width, *2 * [self.cache_heads * self.size]]
        if self.joined and self.operator == "GroupQueryAttention":
            parts = [self._product(rows, self._matrix(self._width, sum(widths), 1.5)), "", ""]
        else:
            parts = [self._product(rows, self._matrix(self._width, each, 1.5)) for each in widths]
        pasts = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        presents = [f"present.{layer}.{part}" for part in ("key", "value")]
        if self.operator == "GroupQueryAttention":
            sinks = ["", "", self._normal(self.heads, mean=2)] if self.sinks else []
            inputs = [*parts, *pasts, *self._lengths, *self._tables, *sinks]
            settings = {"num_heads": self.heads, "kv_num_heads": self.cache_heads, "do_rotary": 1}
        else:
            parts[:2] = [
                self._add("RotaryEmbedding", [part, "position_ids", *self._tables])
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
        mixed = self._add(self.operator, inputs, presents, **settings | self.attention)
        return self._product(mixed, self._matrix(self._width, self._width, 1.5))

    def _perceptron(self, rows):
        gate, up = (self._product(rows, self._matrix(self._width, self.inner)) for _ in range(2))
        silu = self._add("Mul", [gate, self._add("Sigmoid", [gate])])
        return self._product(self._add("Mul", [silu, up]), self._matrix(self.inner, self._width))
