"""A model whose layers mostly sleep, so that many ranks can run it on few cores."""

from pathlib import Path

import numpy as np
import onnx

from server import BUILD
from steady_load import Floats

OP_LIBRARY = ("--op-library", BUILD / "lib" / "libtest_ops.so")


def save(path: Path, shape: str, body: list[str], weights: dict[str, Floats]) -> Path:
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17, "local" : 1]>
        g (float[{shape}] x) => (float[{shape}] y) {{ {" ".join(body)} }}"""
    )
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    onnx.save(model, path)
    return path


def layer_names(layers: int) -> list[str]:
    return ["x", *(f"h{i}" for i in range(1, layers)), "y"]


def without_weights(path: Path, layers: int, seconds: float, shape: str) -> Path:
    """Each layer takes `seconds`, and passes on floats of `shape`."""
    names = layer_names(layers)
    body = [
        f"{names[i + 1]} = local.Sleep <seconds = {seconds:f}> ({names[i]})" for i in range(layers)
    ]
    return save(path, shape, body, {})


def decoder(
    path: Path, layers: int, step_seconds: float, token_seconds: float, script: Floats | None = None
) -> Path:
    """Each layer takes `step_seconds`, and `token_seconds` for each token. It can be packed.

    `script` has the 16 logits for each position, whatever the tokens.
    """
    caches = [f"{i}.{part}" for i in range(layers) for part in ("key", "value")]
    pasts = (f'float[1, 1, past, 16] "past_key_values.{name}"' for name in caches)
    presents = (f'float[1, 1, total, 16] "present.{name}"' for name in caches)
    body = (
        f"""s{i} = Selu <alpha = {step_seconds:f}, gamma = {token_seconds:f}> (h{i})
        q{i} = MatMul(s{i}, narrow)
        a{i}, "present.{i}.key", "present.{i}.value" = com.microsoft.MultiHeadAttention
            <num_heads = 1, unidirectional = 1>
            (q{i}, q{i}, q{i}, "", "", "", "past_key_values.{i}.key", "past_key_values.{i}.value")
        w{i} = MatMul(a{i}, wide)
        h{i + 1} = Add(s{i}, w{i})"""
        for i in range(layers)
    )
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (int64[1, new] input_ids, int64[1, new] position_ids, {", ".join(pasts)})
            => (float[1, new, 16] logits, {", ".join(presents)}) {{
            h0 = Gather(wide, input_ids) {" ".join(body)} level = MatMul(h{layers}, narrow)
            cue = Gather(script, position_ids) logits = Add(level, cue) }}"""
    )
    for node in model.graph.node:
        node.name = node.output[0]
    script = np.zeros((1024, 16), np.float32) if script is None else script
    model.graph.initializer.append(onnx.numpy_helper.from_array(script, "script"))
    for name, shape in {"narrow": (2048, 16), "wide": (16, 2048)}.items():
        weight = np.full(shape, 1e-4, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path


def with_weights(path: Path) -> list[tuple[Floats, Floats]]:
    """Saves 8 layers of 1 MiB and 5 ms. Returns inputs, each with its answer from NumPy."""
    layers, width = 8, 512
    random = np.random.default_rng(0)
    names = layer_names(layers)
    weights = {
        f"w{i}": random.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        for i in range(layers)
    }
    body = [
        f"m{i} = MatMul({names[i]}, w{i}) s{i} = local.Sleep <seconds = 0.005> (m{i}) "
        f"t{i} = Tanh(s{i}) {names[i + 1]} = Add({names[i]}, t{i})"
        for i in range(layers)
    ]
    save(path, f"1, {width}", body, weights)
    inputs = outputs = random.standard_normal((251, width), np.float32)
    for weight in weights.values():
        outputs = (outputs + np.tanh(outputs @ weight)).astype(np.float32)
    return list(zip(inputs[:, None], outputs[:, None], strict=True))
