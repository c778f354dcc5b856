"""Small ONNX models, written in ONNX's text syntax."""

import numpy as np
import onnx

FOREVER = 2**62  # Turns of a Loop.


def build(path, text, weights=None, opset=17, **save_options):
    """Saves a model. Each node is named after its first output, so tests can cut after it."""
    opsets = f'["" : {opset}, "com.microsoft" : 1, "local" : 1, "example" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: {opsets}>\n{text}")
    for node in model.graph.node:
        node.name = node.output[0]
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path, **save_options)
    return path


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def perceptron(path, layers=6, width=64, seed=0, **save_options):
    """Residual layers from x[rows, width] to y."""
    names = ["x", *(f"h{i}" for i in range(1, layers)), "y"]
    body = "\n".join(
        f"""m{i} = MatMul({names[i]}, w{i})
            t{i} = Tanh(m{i})
            {names[i + 1]} = Add({names[i]}, t{i})"""
        for i in range(layers)
    )
    weights = {f"w{i}": floats(width, width, seed=seed + i) / width for i in range(layers)}
    text = f"g (float[rows, {width}] x) => (float[rows, {width}] y) {{ {body} }}"
    return build(path, text, weights, **save_options)


def spin(source, result):
    """Nodes that copy the float scalar `source` to `result`, in `turns` turns of a Loop."""
    return f"""{result} = Loop(turns, , {source})
    <body = b (int64 i, bool go, float v) => (bool again, float w) {{
        again = Identity(go)
        w = Identity(v)
    }}>"""


def expander(path):
    """Fills `size` floats with x. What follows "big" is slow, and reads them only at its end."""
    return build(
        path,
        f"""g (float x, int64[1] size, int64 turns) => (float low, float high) {{
            big = Expand(x, size)
            {spin("x", "late")}
            zero = Sub(late, x)
            same = Add(big, zero)
            low = ReduceMin <keepdims = 0> (same)
            high = ReduceMax <keepdims = 0> (same)
        }}""",
    )


def expand(number, size=1, turns=0):
    return {
        "x": np.array(number, np.float32),
        "size": np.array([size], np.int64),
        "turns": np.array(turns, np.int64),
    }
