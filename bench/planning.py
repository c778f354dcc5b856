"""How long `stagepipe plan` takes for 64 ranks, and in how much memory, as models grow.

The targets: 50,000 nodes, or 8 GiB of weights, in 5 s and 300 MiB; and `inspect` of those weights
in 2 s; and four times the live branches in six times the time.
Exits with 1 if one is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from server import command


def generate(path: Path, nodes: int, width: int) -> None:
    """Residual layers of four nodes, whose weights lie in a sparse file."""
    port = [
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", width])
        for i in (0, nodes // 4)
    ]
    graph = helper.make_graph([], "layers", port[:1], port[1:])
    size = 4 * width * width
    for i in range(nodes // 4):
        weight = graph.initializer.add(
            name=f"w{i}", dims=[width, width], data_type=TensorProto.FLOAT
        )
        weight.data_location = TensorProto.EXTERNAL
        for key, value in {"location": "weights", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
        graph.node.extend(
            [
                helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"a{i}"]),
                helper.make_node("Tanh", [f"a{i}"], [f"b{i}"]),
                helper.make_node("Softmax", [f"b{i}"], [f"c{i}"]),
                helper.make_node("Add", [f"x{i}", f"c{i}"], [f"x{i + 1}"]),
            ]
        )
    with path.with_name("weights").open("wb") as weights:
        weights.truncate(nodes // 4 * size)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def generate_branches(path: Path, count: int) -> None:
    """All stay live until they are summed."""
    nodes = [helper.make_node("Mul", ["x", f"w{i}"], [f"b{i}"]) for i in range(count)]
    nodes.append(helper.make_node("Sum", [f"b{i}" for i in range(count)], ["y"]))
    weights = [helper.make_tensor(f"w{i}", TensorProto.FLOAT, [], [i + 2]) for i in range(count)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 64]) for name in "xy")
    graph = helper.make_graph(nodes, "branches", [x], [y], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def measure(path: Path, balance: str, ranks: int = 64) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    arguments = ["plan", path, "--memory", "1g", "--dim", "rows=16", "--balance", balance]
    start = time.perf_counter()
    with subprocess.Popen(command(arguments, ranks), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("planning failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    met = True
    print(" nodes  weights, MiB  balance  seconds  peak, MiB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for nodes, width in ((5_000, 128), (50_000, 128), (512, 4096)):
            # In a process of its own, because a child's peak starts at its parent's size.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(generate, path, nodes, width).result()
            for balance in ("time", "memory"):
                seconds, peak = measure(path, balance)
                met = met and seconds < 5 and peak < 300
                weights = nodes * width**2 >> 20
                print(f"{nodes:6}  {weights:12}  {balance:7}  {seconds:7.2f}  {peak:9.0f}")
        start = time.perf_counter()
        subprocess.run(command(["inspect", path]), check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        met = met and seconds < 2
        print(f"inspecting the last takes {seconds:.2f} s")
        times = []
        for count in (1000, 4000):
            generate_branches(path, count)
            times.append(measure(path, "time", 8)[0])
            print(f"{count} live branches on 8 ranks take {times[-1]:.2f} s")
        met = met and times[1] < 6 * times[0]
    print("targets met" if met else "a target was missed")
    sys.exit(not met)


if __name__ == "__main__":
    main()
