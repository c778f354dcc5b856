"""Sound files for tests and benchmarks."""

import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def save_wave(path: Path, samples: NDArray[Any], rate: int) -> Path:
    """`samples` is [frames] or [frames, channels], from -1 to 1."""
    with wave.open(str(path), "wb") as file:
        file.setparams((samples[0].size if len(samples) else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32767).astype("<i2").tobytes())
    return path


def read_wave(path: Path) -> tuple[NDArray[Any], int]:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(-1), "<i2") / 32768, file.getframerate()


def converted(path: Path, suffix: str, *options: str) -> Path:
    subprocess.run(["sndfile-convert", *options, path, path.with_suffix(suffix)], check=True)
    return path.with_suffix(suffix)


def spoken(path: Path, text: str, voice: str = "en-us") -> Path:
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
    return path
