"""BERT and ResNet with seeded weights, in the operators that PyTorch exports them to."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_tensor_value_info as declare

from graph_writer import GraphWriter


def bert(path: Path, layers: int = 12, heads: int = 12, vocabulary: int = 30522) -> Path:
    """By default, of BERT-base's size."""
    graph, width = GraphWriter(), 64 * heads
    add, number = graph.add, graph.number

    def scalar(value: float) -> str:
        return graph.weight(np.array(value, np.float32))

    def dense(rows: str, depth: int, columns: int) -> str:
        product = add("MatMul", [rows, graph.normal(depth, columns, scale=depth**-0.5)])
        return add("Add", [product, graph.normal(columns, scale=0.1)])

    def norm(one: str, other: str) -> str:
        scale, shift = graph.normal(width, scale=0.1, mean=1), graph.normal(width, scale=0.1)
        return add("LayerNormalization", [add("Add", [one, other]), scale, shift], epsilon=1e-12)

    def by_head(rows: str, order: list[int]) -> str:
        split = add("Reshape", [dense(rows, width, width), number([0, 0, heads, 64])])
        return add("Transpose", [split], perm=order)

    length = add("Gather", [add("Shape", ["input_ids"]), number([1])])
    positions = add("Slice", [number(range(512)), number([0]), length])
    hidden = norm(
        add("Gather", [graph.normal(vocabulary, width), "input_ids"]),
        add("Gather", [graph.normal(512, width), positions]),
    )
    seen = add("Cast", [add("Unsqueeze", ["attention_mask", number([1, 2])])], to=TensorProto.FLOAT)
    mask = add("Mul", [add("Sub", [scalar(1), seen]), scalar(-1e4)])
    for _ in range(layers):
        scores = add("MatMul", [by_head(hidden, [0, 2, 1, 3]), by_head(hidden, [0, 2, 3, 1])])
        shares = add("Softmax", [add("Add", [add("Div", [scores, scalar(8)]), mask])])
        mixed = add("MatMul", [shares, by_head(hidden, [0, 2, 1, 3])])
        mixed = add(
            "Reshape", [add("Transpose", [mixed], perm=[0, 2, 1, 3]), number([0, 0, width])]
        )
        hidden = norm(dense(mixed, width, width), hidden)
        inner = dense(hidden, width, 4 * width)
        gate = add("Add", [add("Erf", [add("Div", [inner, scalar(2**0.5)])]), scalar(1)])
        inner = add("Mul", [add("Mul", [inner, gate]), scalar(0.5)])
        hidden = norm(dense(inner, 4 * width, width), hidden)
    pooled = add("Tanh", [dense(add("Gather", [hidden, number(0)], axis=1), width, width)])
    names = ("input_ids", "attention_mask")
    inputs = [declare(name, TensorProto.INT64, ["batch", "sequence"]) for name in names]
    outputs = [
        declare(hidden, TensorProto.FLOAT, ["batch", "sequence", width]),
        declare(pooled, TensorProto.FLOAT, ["batch", width]),
    ]
    onnx.save(graph.model(inputs, outputs), path)
    return path


def resnet(path: Path, blocks: tuple[int, ...] = (3, 4, 6, 3), width: int = 64) -> Path:
    """By default, ResNet-50."""
    graph = GraphWriter()
    add = graph.add

    def convolve(image: str, inward: int, outward: int, side: int, stride: int = 1) -> str:
        kernel = graph.normal(outward, inward, side, side, scale=inward**-0.5 / side)
        inputs = [image, kernel, graph.normal(outward, scale=0.1)]
        return add("Conv", inputs, pads=[side // 2] * 4, strides=[stride] * 2)

    image = add("Relu", [convolve("pixel_values", 3, width, 7, 2)])
    image = add("MaxPool", [image], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    channels = width
    for level, count in enumerate(blocks):
        narrow = width << level
        for block in range(count):
            stride = 2 if level > 0 and block == 0 else 1
            inner = add("Relu", [convolve(image, channels, narrow, 1)])
            inner = add("Relu", [convolve(inner, narrow, narrow, 3, stride)])
            inner = convolve(inner, narrow, 4 * narrow, 1)
            skip = convolve(image, channels, 4 * narrow, 1, stride) if block == 0 else image
            image, channels = add("Relu", [add("Add", [inner, skip])]), 4 * narrow
    features = add("Flatten", [add("GlobalAveragePool", [image])])
    logits = add("Gemm", [features, graph.normal(1000, channels), graph.normal(1000)], transB=1)
    inputs = [declare("pixel_values", TensorProto.FLOAT, ["batch", 3, "side", "side"])]
    onnx.save(graph.model(inputs, [declare(logits, TensorProto.FLOAT, ["batch", 1000])]), path)
    return path
