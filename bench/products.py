"""Our 4-bit product against ONNX Runtime's MatMulNBits, with 8-bit activations, on one thread.

Both read 64 matrices of SmolLM2-360M's sizes in turn. With --avx2, both are kept to AVX2. Exits
with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import time

import numpy as np
import onnx
import onnxruntime

from server import BUILD
from targets import Targets

NARROW, WIDE, COUNT = 960, 2560, 64
SHIM = str(BUILD / "lib" / "libonly_avx2.so")


def chain_of_products() -> onnxruntime.InferenceSession:
    random = np.random.default_rng(0)
    nodes, weights = [], {}
    for i in range(COUNT):
        depth, columns = (WIDE, NARROW) if i % 2 else (NARROW, WIDE)
        weights[f"w{i}"] = random.integers(256, size=(columns, depth // 32, 16), dtype=np.uint8)
        weights[f"s{i}"] = np.full((columns, depth // 32), 0.2 / depth**0.5, np.float32)
        weights[f"s{i}"] *= random.choice([-1, 1], weights[f"s{i}"].shape)
        nodes.append(
            f"x{i + 1} = com.microsoft.MatMulNBits <K = {depth}, N = {columns}, bits = 4, "
            f"block_size = 32, accuracy_level = 4> (x{i}, w{i}, s{i})"
        )
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[rows, {NARROW}] x0) => (float[rows, {NARROW}] x{COUNT}) {{ {" ".join(nodes)} }}"""
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def their_rate(session: onnxruntime.InferenceSession, rows: int) -> float:
    feeds = {"x0": np.ones((rows, NARROW), np.float32)}
    start, runs = time.perf_counter(), 0
    while time.perf_counter() - start < 0.3:
        session.run(None, feeds)
        runs += 1
    return 2 * runs * COUNT * rows * NARROW * WIDE / (time.perf_counter() - start) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.avx2 and os.environ.get("LD_PRELOAD") != SHIM:
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {"LD_PRELOAD": SHIM})

    session = chain_of_products()
    targets = Targets()
    for rows in (1, 4, 16, 64, 128):
        ours, theirs = [], []
        for _ in range(arguments.rounds):
            theirs.append(their_rate(session, rows))
            words = [str(BUILD / "tests" / "kernels_bench"), str(rows)]
            name, rate = subprocess.check_output(words, text=True).split()
            ours.append(float(rate))
        if arguments.avx2 and name != "avx2":
            sys.exit("error: this machine cannot be kept to AVX2")
        targets.show(
            f"{name}, {rows} rows: ONNX Runtime", [round(each) for each in theirs], "1e9/s"
        )
        targets.show(f"{name}, {rows} rows: stagepipe", [round(each) for each in ours], "1e9/s")
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        if name == "avx2" and rows >= 16:
            targets.at_least(f"{name}, {rows} rows: ratio", ratios, 1.6)
        else:
            targets.show(f"{name}, {rows} rows: ratio", [round(each, 2) for each in ratios])
    targets.finish()


if __name__ == "__main__":
    main()
