"""Each stage's measured time, for float models planned for 4 ranks.

The stages of a bundle take turns in plain ONNX Runtime on one thread, so that two cores can time
four. The slowest may take 1.1 times the mean. Exits with 1 if that is missed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from exports import exported
from server import command

ROUNDS = 25
IDS = np.random.default_rng(0).integers(1000, 20000, (1, 128))
IMAGE = {"pixel_values": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype("f4")}
MODELS: dict[str, dict[str, Any]] = {
    "bert-base": {"input_ids": IDS, "attention_mask": np.ones_like(IDS)},
    "vit-base": IMAGE,
    "resnet-50": IMAGE,
}


def stage_shares(bundle: Path, inputs: dict[str, Any]) -> Any:
    """Each stage's time over the mean of its round: the median of the rounds."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    stages = [onnxruntime.InferenceSession(path, options) for path in sorted(bundle.glob("*.onnx"))]
    times = np.zeros((ROUNDS, len(stages)))
    for row in times:
        values = dict(inputs)

        for number, stage in enumerate(stages):
            taken = {port.name: values[port.name] for port in stage.get_inputs()}
            start = time.perf_counter()
            results = stage.run(None, taken)
            row[number] = time.perf_counter() - start
            values |= {
                port.name: result for port, result in zip(stage.get_outputs(), results, strict=True)
            }
    return np.median(times / times.mean(axis=1, keepdims=True), axis=0)


def main() -> None:
    worst = 0.0
    for name, inputs in MODELS.items():
        model = exported(name)
        with tempfile.TemporaryDirectory() as folder:
            bundle = Path(folder) / "bundle"
            subprocess.run(
                command(["split", model, "--threads", 1, "-o", bundle], 4),
                capture_output=True,
                check=True,
            )
            shares = stage_shares(bundle, inputs)
        worst = max(worst, shares.max())
        print(f"{name:10}", *(f"{share:.2f}" for share in shares), flush=True)
    print("target met" if worst <= 1.1 else "the target was missed")
    sys.exit(int(worst > 1.1))


if __name__ == "__main__":
    main()
