"""The commands that start each kind of peer."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import onnx

from server import mpirun

from .workloads import Workload

KINDS = ("threads", "single", "copies", "mpi4py", "torch")
HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Launch:
    commands: list[list[str]]
    """To be run together, in `HERE`, with the control socket's path as a last argument."""
    workers: int


def worker(python: str | Path, module: str, *arguments: object) -> list[str]:
    # Not `peers.workers`: the workers' environments lack what `peers` imports.
    return [str(python), "-s", "-m", f"workers.{module}", *map(str, arguments)]


def programs(environment: str) -> Path:
    prefix = subprocess.check_output([HERE / "install.sh", environment], text=True)
    return Path(prefix.strip()) / "bin"


def cut_in_two(workload: Workload, folder: Path) -> list[Path]:
    model = workload.model()
    outputs = [output.name for output in onnx.load(model).graph.output]
    halves = [folder / "first.onnx", folder / "second.onnx"]
    # The checker demands shapes at the cut that ONNX's inference cannot always give.
    onnx.utils.extract_model(
        model, halves[0], list(workload.inputs()), workload.cut, check_model=False
    )
    onnx.utils.extract_model(model, halves[1], workload.cut, outputs, check_model=False)
    return halves


def prepare(kind: str, workload: Workload, folder: Path) -> Launch:
    """Installs what `kind` needs, and writes its files to `folder`."""
    cores = len(os.sched_getaffinity(0))
    match kind:
        case "threads":
            return Launch([worker(sys.executable, "plain", workload.model(), cores)], 1)
        case "single":
            return Launch([worker(sys.executable, "plain", workload.model(), 1)], 1)
        case "copies":
            return Launch([worker(sys.executable, "plain", workload.model(), 1)] * cores, cores)
        case "mpi4py":
            tools = programs(kind)
            rank = worker(tools / "python", "mpi_pipeline", *cut_in_two(workload, folder))
            return Launch([[str(tools / "mpirun"), *mpirun(2)[1:], *rank]], 2)
        case "torch":
            python, store = programs(kind) / "python", folder / "store"
            ranks = [worker(python, "torch_pipeline", workload.export, store, n) for n in (0, 1)]
            return Launch(ranks, 2)
    raise ValueError(f"no peer is called {kind!r}; choose from {', '.join(KINDS)}")
