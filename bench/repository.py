"""gRPC against binary HTTP, and a model beside three idle ones against itself alone, on 2 ranks.

Each client sends bytes that are made once, and parses no reply. Exits with 1 if a target is missed.
"""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import psutil
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from compare import CLIENTS, MIN_ANSWERS, over, take_turns
from exports import language_model
from load import rate_in_bursts, rate_of, requests_per_second
from peers import WORKLOADS
from server import Server
from targets import Targets


def grpc_rate(channel: Any, inputs: dict[str, NDArray[Any]], seconds: float) -> float:
    tensors = [
        {"name": name, "datatype": np_to_triton_dtype(array.dtype), "shape": array.shape}
        for name, array in inputs.items()
    ]
    request = service_pb2.ModelInferRequest(
        model_name="m", inputs=tensors, raw_input_contents=[a.tobytes() for a in inputs.values()]
    ).SerializeToString()
    infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    deadline = time.perf_counter() + seconds

    def client(_: int) -> list[float]:
        times: list[float] = []
        while infer(request) and (now := time.perf_counter()) <= deadline:
            times.append(now)
        return times

    with ThreadPoolExecutor(CLIENTS) as pool:
        return rate_of([each for times in pool.map(client, range(CLIENTS)) for each in times])


def protocols(name: str, rounds: int, targets: Targets) -> None:
    workload = WORKLOADS[name]
    inputs, options = workload.inputs(), [*workload.options, "--threads", 1]
    with (
        Server(workload.model(), *options, "--grpc-listen", 0, ranks=2) as server,
        grpc.insecure_channel(server.grpc_address) as channel,
    ):
        seconds = max(1.25, MIN_ANSWERS / rate_in_bursts(server.address, inputs, CLIENTS, 1))
        http = partial(requests_per_second, server.address, inputs, CLIENTS, seconds)
        figures = take_turns(
            {"http": http, "grpc": partial(grpc_rate, channel, inputs, seconds)}, rounds
        )
    targets.at_least(f"{name}: gRPC, to binary HTTP", over(figures, "grpc", "http"), 0.9)


def cores_used(processes: list[psutil.Process], seconds: float) -> float:
    before = sum(sum(each.cpu_times()[:2]) for each in processes)
    time.sleep(seconds)
    return float(sum(sum(each.cpu_times()[:2]) for each in processes) - before) / seconds


def neighbours(root: Path, rounds: int, targets: Targets) -> None:
    """The crowd is frozen while the model that is alone takes its turn."""
    workload = WORKLOADS["bert-16"]
    files = {"m": "bert-16", "resnet": "resnet", "vit": "vit"}
    for name, each in files.items():
        (root / name / "1").mkdir(parents=True)
        shutil.copy(WORKLOADS[each].model(), root / name / "1" / "model.onnx")
    shutil.copytree(language_model("smollm2_135m-int4"), root / "chat" / "1")
    inputs = workload.inputs()
    tensors = (f'input {{ name: "{n}" dims: {list(a.shape)} }}' for n, a in inputs.items())
    (root / "m" / "config.pbtxt").write_text("\n".join(tensors))
    options = ["--model-repository", root, "--threads", 1]
    only = ["--model-control-mode", "explicit", "--load-model", "m"]
    with Server(None, *options, ranks=2) as crowd, Server(None, *options, *only, ranks=2) as alone:

        def rate(server: Server, other: Server) -> float:
            for process in other.family:
                process.suspend()
            try:
                return requests_per_second(server.address, inputs, CLIENTS, 1.5)
            finally:
                for process in other.family:
                    process.resume()

        sides = {"crowd": partial(rate, crowd, alone), "alone": partial(rate, alone, crowd)}
        take_turns(dict(sides), 1)
        figures = take_turns(dict(sides), rounds)
        targets.at_least(
            "beside three idle models, to alone", over(figures, "crowd", "alone"), 0.97
        )
        targets.show("cores that four idle models use", [cores_used(crowd.family, 5)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds, targets = parser.parse_args().rounds, Targets()
    for name in ("bert-128", "resnet"):
        protocols(name, rounds, targets)
    with tempfile.TemporaryDirectory() as folder:
        neighbours(Path(folder), 2 * rounds, targets)
    targets.finish()


if __name__ == "__main__":
    main()
