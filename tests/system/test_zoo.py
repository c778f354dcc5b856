"""Pretrained models of many families: the same answers, and estimates that hold."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import floats, perceptron
from harness import assert_same, concurrently, infer, stagepipe, unsplit
from server import Server
from zoo import ZOO, exported, texts

MIB = 1 << 20
pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module", params=ZOO)
def case(request):
    model, requests = (make() for make in ZOO[request.param])
    return model, requests, list(map(unsplit(model), requests))


def planned_for(inputs):
    return [
        word
        for name, array in inputs.items()
        for word in ("--shape", f"{name}={array.shape}".replace(",)", ")"))
    ]


def assert_estimates_hold(plan, ranks):
    figures = [(rank["peak_rss_bytes"] / MIB, rank["estimated_bytes"] / MIB) for rank in ranks]
    print(
        "peak/estimate:",
        *(f"{peak:.0f}/{estimate:.0f}" for peak, estimate in figures),
        "unsized:",
        len(plan["unsized_values"]),
    )
    assert all(rank["peak_rss_bytes"] <= rank["budget_bytes"] for rank in ranks)
    if not plan["unsized_values"]:
        assert all(peak <= estimate <= 1.2 * peak + 32 for peak, estimate in figures), figures


@pytest.mark.parametrize("ranks", [2, 4])
def test_answers_match_and_estimates_hold(case, ranks):
    model, requests, expected = case
    with Server(model, *planned_for(requests[0]), "--memory", "1500MiB", ranks=ranks) as server:
        answers = concurrently(lambda inputs: infer(server, inputs), requests, 16)
        plan, report = server.get("/api/v1/plan"), server.ranks()
    assert (plan["unsized_values"] != []) == (model.stem in ("kokoro", "piper")), plan[
        "unsized_values"
    ][:3]
    assert_estimates_hold(plan, report)
    for answer, wanted in zip(answers, expected, strict=True):
        assert_same(answer, wanted)


def test_gpt2_runs_with_no_stage_holding_a_whole_table():
    model, (inputs,) = exported("gpt2"), texts(50257, 1)
    with Server(model, "--balance", "memory", "--dim", "sequence=8", ranks=8) as server:
        assert max(rank["weight_bytes"] for rank in server.ranks()) <= 100 * MIB
        assert_same(infer(server, inputs), unsplit(model)(inputs))


def large_perceptron(path, layers):
    """Layers of 64 MiB, written one at a time."""
    model = onnx.load(perceptron(path, layers, width=1))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[1].dim_value = 4096
    values = floats(4096, 4096) / 200
    with path.with_suffix(".data").open("wb") as data:
        for number, weight in enumerate(model.graph.initializer):
            weight.dims[:] = values.shape
            onnx.external_data_helper.set_external_data(
                weight, "model.data", data.tell(), values.nbytes
            )
            weight.ClearField("raw_data")
            np.roll(values, number).tofile(data)
    path.write_bytes(model.SerializeToString())
    return path


def test_a_model_of_6_gib(path, tmp_path):
    large_perceptron(path, 96)
    try:
        for ranks in (2, 4):
            stagepipe(
                "run",
                path,
                "--random",
                3,
                "--verify",
                "--report",
                tmp_path / "report.json",
                ranks=ranks,
            )
            assert_estimates_hold(
                {"unsized_values": []}, json.loads((tmp_path / "report.json").read_text())["ranks"]
            )
    finally:
        path.with_suffix(".data").unlink()


@pytest.fixture
def capped(tmp_path):
    """A function from bytes to a command prefix that puts each process in a new memory cgroup."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controller: group for _, controller, group in lines}
    v1 = "memory" in own
    parent = Path("/sys/fs/cgroup" + ("/memory" + own["memory"] if v1 else own[""]))
    limit = "memory.limit_in_bytes" if v1 else "memory.max"
    stem = parent / f"stagepipe-test-{os.getpid()}"
    try:
        stem.mkdir()
        (stem / limit).write_text(str(2**30))
    except OSError as error:
        pytest.skip(f"NOT TESTED: cannot make a memory cgroup ({error})")
    script = (
        f'g={stem}-$$; mkdir $g && echo $0 >$g/{limit} && echo $$ >$g/cgroup.procs && exec "$@"'
    )
    yield lambda cap: ["sh", "-c", script, str(cap)]
    for group in parent.glob(stem.name + "*"):
        group.rmdir()


def test_a_model_three_times_a_ranks_cgroup_serves_1000_requests(path, capped):
    cap = 512 * MIB
    large_perceptron(path, 24)
    requests = [{"x": floats(1, 4096, seed=seed)} for seed in range(10)]
    expected = list(map(unsplit(path), requests))
    with Server(path, ranks=5, plain=True, wrapper=capped(cap)) as server:
        answers = concurrently(lambda inputs: infer(server, inputs), requests * 100, 16)
        assert all(0.8 * cap < rank["budget_bytes"] <= 0.85 * cap for rank in server.ranks())
    for answer, wanted in zip(answers, expected * 100, strict=True):
        assert_same(answer, wanted)
    plain = f"import onnxruntime; onnxruntime.InferenceSession({str(path)!r})"
    assert subprocess.run([*capped(cap), sys.executable, "-c", plain]).returncode == -9
