"""Checks stagepipe on this machine's GPU, and measures it against plain ONNX Runtime there.

Exits with 1 if a check fails or a target is missed.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import device_checks
import generated_models
from fused_decoders import FusedDecoder
from plain_webgpu import Plain
from server import bench, command
from targets import Targets

# SmolLM2-360M's sizes, as the builder exports it for WebGPU.
DECODER = FusedDecoder(
    layers=32,
    heads=15,
    cache_heads=5,
    size=64,
    inner=2560,
    vocabulary=49152,
    positions=8192,
    floats=np.float16,
    bits=4,
    accuracy_level=4,
    tied=True,
    turned_pairs=32,
)
PROMPT, NEW, SECONDS = 128, 128, 3


def check(folder: Path, bert: Path) -> None:
    small = dataclasses.replace(DECODER, layers=4, vocabulary=4096, accuracy_level=0)
    decoder = small.save(folder / "small.onnx")
    cases = {
        "BERT-base": (bert, "--dim", "sequence=128"),
        "ResNet-50": (generated_models.resnet(folder / "resnet.onnx"), "--dim", "side=224"),
        "decoder": (decoder, "--max-context", "1024"),
    }
    for name, (model, *options) in cases.items():
        for devices in device_checks.PLACEMENTS:
            print(
                f"{name} on {devices}:", device_checks.agrees_with_the_cpu(model, devices, *options)
            )
        print(
            f"{name}'s products on the device:",
            device_checks.products_run_on_the_device(model, *options),
        )
    print("copied:", device_checks.copies_do_not_grow(decoder, 256, 4096))


def measure(folder: Path, bert: Path, rounds: int) -> None:
    """The sides take turns."""
    plain, targets = Plain(), Targets()
    ours = ("--device", "webgpu", "--seconds", SECONDS, "--repeats", 1)

    def compare(title: str, unit: str, pairs: list[tuple[float, float]], target: float) -> None:
        for side, figures in zip(("stagepipe", "plain"), zip(*pairs, strict=True), strict=True):
            targets.show(f"{title}: {side}", [round(each, 1) for each in figures], unit)
        targets.at_least(f"{title}: ratio", [one / other for one, other in pairs], target)

    for batch in (1, 16):
        theirs = plain.bert(bert, batch, 128)
        options = (*ours, "--dim", f"batch={batch},sequence=128")
        pairs = [
            (bench(bert, "1", *options)[0]["items_per_second"], theirs(SECONDS))
            for _ in range(rounds)
        ]
        compare(f"BERT-base, {batch} x 128 tokens", "requests/s", pairs, 0.95)

    decoder = DECODER.save(folder / "decoder.onnx")
    pruned = dataclasses.replace(DECODER, pruned=True).save(folder / "pruned.onnx")
    loop = plain.generation(pruned, DECODER, PROMPT, NEW)
    lengths = ("--prompt-tokens", PROMPT, "--new-tokens", NEW, "--max-context", 1024)
    runs = [(bench(decoder, "1", *ours, *lengths), loop()) for _ in range(rounds)]
    targets.show(
        "1 stream: stagepipe", [each[0]["items_per_second"] for each, _ in runs], "tokens/s"
    )
    pairs = [(each[1]["items_per_second"], alone) for each, alone in runs]
    compare("16 streams, and the plain one-stream loop", "tokens/s", pairs, 5)
    targets.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="0 only checks")
    parser.add_argument("--no-checks", action="store_true")
    arguments = parser.parse_args()
    doctor = subprocess.run(
        command(["doctor", "--device", "webgpu"]), capture_output=True, text=True
    )
    print(doctor.stdout, end="")
    if doctor.returncode != 0 or "software" in doctor.stdout.splitlines()[-1]:
        sys.exit(doctor.stderr + "error: this needs a real GPU")
    with tempfile.TemporaryDirectory() as name:
        bert = generated_models.bert(Path(name, "bert.onnx"))
        if not arguments.no_checks:
            check(Path(name), bert)
        if arguments.rounds > 0:
            measure(Path(name), bert, arguments.rounds)


if __name__ == "__main__":
    main()
