"""Each rank's peak memory and idle CPU, for generated 768 MiB single-file models on 4 ranks.

A rank may peak at 1.1 x (its weights + its largest weight) + 100 MiB, and may use 3% of a core
when idle. Exits with 1 if either is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

from load import requests_per_second
from server import Server

MIB = 1 << 20
MODEL_BYTES = 768 * MIB
IDLE_SECONDS = 5


class Layers(NamedTuple):
    """A chain of one operator, with a weight of one shape in each layer."""

    op_type: str
    weight_shape: tuple[int, ...]
    input_shape: tuple[int, ...]
    transposed: bool = False  # Each weight goes through a Transpose, as tied weights do.

    @property
    def weight_bytes(self) -> int:
        return 4 * int(np.prod(self.weight_shape))


MODELS = {
    "matmul-16": Layers("MatMul", (2048, 2048), (8, 2048)),
    "matmul-64": Layers("MatMul", (4096, 4096), (8, 4096)),
    "transposed": Layers("MatMul", (2048, 2048), (8, 2048), transposed=True),
    "conv": Layers("Conv", (1024, 1024, 3, 1), (1, 1024, 8, 8)),
}


def generate(layers: Layers, path: Path) -> None:
    values = np.random.default_rng(0).normal(scale=0.02, size=layers.weight_shape).astype("f4")
    count = MODEL_BYTES // layers.weight_bytes
    attributes: dict[str, Any] = {"pads": [1, 0, 1, 0]} if layers.op_type == "Conv" else {}
    nodes = []
    for i in range(count):
        if layers.transposed:
            nodes.append(helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]))
        weight = f"t{i}" if layers.transposed else f"w{i}"
        nodes.append(helper.make_node(layers.op_type, [f"x{i}", weight], [f"y{i}"], **attributes))
        nodes.append(helper.make_node("Tanh", [f"y{i}"], [f"x{i + 1}"]))
    graph = helper.make_graph(
        nodes,
        "layers",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, layers.input_shape)],
        [helper.make_tensor_value_info(f"x{count}", TensorProto.FLOAT, layers.input_shape)],
        [numpy_helper.from_array(np.roll(values, i), f"w{i}") for i in range(count)],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def idle_shares(pids: list[int]) -> list[float]:
    """The share of a core that each process uses while nothing is asked of it."""
    processes = [psutil.Process(pid) for pid in pids]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    time.sleep(IDLE_SECONDS)
    after = [sum(process.cpu_times()[:2]) for process in processes]
    return [(late - early) / IDLE_SECONDS for early, late in zip(before, after, strict=True)]


def measure(name: str, path: Path, plain: bool) -> bool:
    layers = MODELS[name]
    with Server(path, ranks=4, plain=plain) as server:
        inputs = {"x0": np.ones(layers.input_shape, np.float32)}
        requests_per_second(server.address, inputs, clients=16, seconds=4)
        ranks = server.ranks()
        shares = idle_shares([rank["pid"] for rank in ranks])
    met = True
    for rank, share in zip(ranks, shares, strict=True):
        allowed = 1.1 * (rank["weight_bytes"] + layers.weight_bytes) + 100 * MIB
        met = met and rank["peak_rss_bytes"] <= allowed and share < 0.03
        print(
            f"{name:10}  {'mpirun' if plain else '--ranks':7}  {rank['rank']:4}"
            f"  {rank['weight_bytes'] / MIB:7.0f}  {rank['estimated_bytes'] / MIB:8.0f}"
            f"  {rank['peak_rss_bytes'] / MIB:4.0f}  {allowed / MIB:7.0f}"
            f"  {rank['peak_rss_bytes'] / allowed:5.2f}  {share:8.1%}",
            flush=True,
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    print("model       start    rank  weights  estimate  peak  allowed  ratio  idle CPU   (MiB)")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for name in parser.parse_args().models:
            generate(MODELS[name], path)
            results += [measure(name, path, plain) for plain in (False, True)]
    print("targets met" if all(results) else "a target was missed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
