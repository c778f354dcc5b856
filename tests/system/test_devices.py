"""Ranks on a GPU: real device code, on the software Vulkan driver."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import device_checks
import generated_models
from generating import metric, plan_of
from graphs import build, floats, perceptron
from harness import (
    INFER,
    TEST_OPS,
    assert_same,
    call,
    concurrently,
    cuts,
    infer,
    infer_or_error,
    json_request,
    stagepipe,
    the_error,
    unsplit,
)
from server import BUILD, Server

pytestmark = [pytest.mark.usefixtures("software_gpu"), pytest.mark.timeout(400)]
GPU = ("--device", "webgpu")
MIB = 1 << 20
SMALL = {
    "bert": lambda path: (generated_models.bert(path, 2, 2, 1000), "--dim", "sequence=16"),
    "resnet": lambda path: (generated_models.resnet(path, (1, 1), 8), "--dim", "side=32"),
}


@pytest.mark.parametrize("devices", device_checks.PLACEMENTS)
@pytest.mark.parametrize("name", SMALL)
def test_a_model_agrees_with_the_cpu(path, name, devices):
    model, *options = SMALL[name](path)
    device_checks.agrees_with_the_cpu(model, devices, *options)


@pytest.mark.parametrize("name", SMALL)
def test_the_products_run_on_the_device(path, name):
    device_checks.products_run_on_the_device(*SMALL[name](path))


def test_neither_onnx_runtime_nor_its_provider_keeps_telemetry(perceptron, tmp_path):
    clean = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    (tmp_path / "home").mkdir()
    stagepipe("run", perceptron, *GPU, "--random", 1, "--verify", ranks=1, env=clean | home)
    assert not list((tmp_path / "home").rglob("Microsoft"))


def test_it_works_under_mpirun_and_in_one_process(perceptron, plain):
    options = {"ranks": 2, "plain": True} if plain else {}
    result = stagepipe("run", perceptron, *GPU, "--random", 2, "--verify", **options)
    assert "a software adapter" in result.stderr
    assert "a software adapter" in result.stdout.split("On devices:")[1]


@pytest.mark.parametrize(
    ("devices", "frame_bytes"), [("webgpu,cpu", 2), ("cpu,webgpu", 4), ("webgpu,webgpu", 2)]
)
def test_only_a_cpu_widens_what_it_sends(path, devices, frame_bytes):
    text = """g (float16[64, 64] x) => (float16[64, 64] y) {
        a = MatMul(x, w)
        b = Tanh(a)
        y = MatMul(b, w)
    }"""
    build(path, text, {"w": (floats(64, 64) / 8).astype("f2")})
    inputs = {"x": floats(64, 64, seed=1).astype("f2")}
    with Server(path, "--device", devices, *cuts("b"), ranks=2) as server:
        assert_same(infer(server, inputs), unsplit(path)(inputs))
        assert server.ranks()[0]["sent_bytes"] // 64**2 == frame_bytes


@pytest.mark.parametrize("devices", ["webgpu,cpu", "cpu,webgpu"])
def test_a_signed_quantised_value_crosses_between_unlike_ranks(path, devices):
    text = """g (float[4, 8] x) => (float[4, 8] y) {
        a = Abs(x)
        q = QuantizeLinear(a, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        y = Neg(d)
    }"""
    build(path, text, {"scale": np.float32(0.03125), "zero": np.int8(-100)})
    inputs = {"x": floats(4, 8)}
    with Server(path, "--device", devices, *cuts("q"), ranks=2) as server:
        assert_same(infer(server, inputs), unsplit(path)(inputs))


def test_nodes_that_are_left_to_the_cpu_show_in_the_plan_and_the_profile(path, tmp_path):
    text = """g (float[4, 4] x) => (float[4] y) {
        m = MatMul(x, x)
        d = Det(m)
        s = Add(m, d)
        y = ReduceSum <keepdims = 0> (s, axes)
    }"""
    build(path, text, {"axes": [0]})
    assert plan_of(path, *GPU)["stages"][0]["cpu_nodes"] == ["d"]
    profile = tmp_path / "profile.json"
    result = stagepipe("run", path, *GPU, "--random", 1, "--verify", "--profile", profile, ranks=1)
    assert "leaves 1 node to the CPU: d" in result.stderr
    placed = {node["name"]: node["device"] for node in json.loads(profile.read_text())["nodes"]}
    assert placed == {"m": "webgpu", "d": "cpu", "s": "webgpu", "y": "webgpu"}

    build(path, "g (float[4, 4] x) => (float y) { y = Det(x) }")
    assert "computes on its CPU alone" in stagepipe("plan", path, *GPU).stderr


def test_a_users_operator_runs_on_the_cpu_beside_the_device(path):
    nodes = "a = Exp(x)\n b = local.CrashIfNegative(a)\n y = Neg(b)"
    build(path, f"g (float[4] x) => (float[4] y) {{ {nodes} }}")
    result = stagepipe("run", path, *GPU, "--op-library", TEST_OPS, "--random", 1, "--verify")
    assert "leaves 1 node to the CPU: b" in result.stderr


INDEXED = {
    "Gather": "y = Gather <axis = 1> (e, i)",
    "GatherElements": "y = GatherElements(e, i)",
    "GatherND": "y = GatherND(e, i)",
    "ScatterElements": "u = Cast <to = 1> (i)\n y = ScatterElements(e, i, u)",
    "ScatterND": "y = ScatterND(e, i, one)",
    "computed": "f = Cast <to = 1> (i)\n g = Floor(f)\n j = Cast <to = 6> (g)\n y = Gather(e, j)",
    "in a branch": """y = If(yes) <then_branch = t () => (float[] a) { a = Gather(e, i) },
        else_branch = f () => (float[] b) { b = Gather(e, i) }>""",
}


@pytest.mark.parametrize("form", INDEXED)
def test_a_bad_index_fails_as_on_the_cpu(path, form):
    ports = "(float[3, 3] x, int64[1, 2] i, bool yes) => (float[] y)"
    build(path, f"g {ports} {{ e = Exp(x)\n {INDEXED[form]} }}", {"one": floats(1)})

    def request(index):
        return {"x": floats(3, 3), "i": np.array([[1, index]]), "yes": np.array(True)}

    with Server(path, *GPU) as device, Server(path) as cpu:
        for index in (3, -4, 10**6, *(() if form == "computed" else [2**32])):
            ours, theirs = (
                call(each, "POST", INFER, json_request(request(index))) for each in (device, cpu)
            )
            assert ours[0] == theirs[0] == 400
            assert ours[1]["error"].split("failed")[0] == theirs[1]["error"].split("failed")[0]
            assert form != "Gather" or ours == theirs
        for index in (2, -3):
            assert_same(infer(device, request(index)), unsplit(path)(request(index)))


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_a_zero_divisor_fails_as_on_the_cpu(path, kind):
    build(path, f"g ({kind}[2] a, {kind}[2] b) => ({kind}[2] y) {{ y = Div(a, b) }}")
    lowest = np.iinfo(kind).min

    def request(a, b):
        return {"a": np.array([7, a], kind), "b": np.array([2, b], kind)}

    with Server(path, *GPU) as device, Server(path) as cpu:
        for bad in (request(1, 0), request(lowest, -1)):
            ours, theirs = (call(each, "POST", INFER, json_request(bad)) for each in (device, cpu))
            assert ours == theirs
            assert "division by zero" in ours[1]["error"]
        assert infer(device, request(-9, 2))["y"].tolist() == [3, -4]


def test_a_request_that_exhausts_the_device_fails_alone(path):
    text = """g (float[1] x, int64[1] size) => (float[1] y) {
        big = Expand(x, size)
        bent = Tanh(big)
        both = Add(big, bent)
        y = ReduceMax(both)
    }"""
    build(path, text)
    # Those of 12 and 16 MiB fit, but not beside what the other has left behind.
    sizes = [1000, 3 << 20, 10 << 20, 1000, 4 << 20, 3 << 20, 1 << 40, 1 << 20, 10 << 20, 5]

    def ask(size):
        inputs = {"x": np.ones(1, "f4"), "size": np.array([size])}
        return call(server, "POST", INFER, json_request(inputs))

    with Server(path, *GPU, "--device-memory", "80MiB", ranks=1) as server:
        for size, (status, reply) in zip(sizes, concurrently(ask, sizes, 4), strict=True):
            if size < 10 << 20:
                assert reply["outputs"][0]["data"] == pytest.approx([1 + np.tanh(1)])
            else:
                assert status in (400, 413)
                assert size > 1 << 30 or "--device-memory" in reply["error"]
        (rank,) = server.ranks()
        assert 48 * MIB < rank["device_peak_bytes"] <= rank["device_budget_bytes"] == 80 * MIB
        assert metric(server, "stagepipe_rank_device_budget_bytes") == 80 * MIB
        assert metric(server, "stagepipe_restarts_total") == 0


def test_a_lost_device_is_a_lost_rank_and_loses_no_request(perceptron, mock_gpus, tmp_path):
    requests = [{"x": floats(2, 64, seed=seed)} for seed in range(8)]
    with Server(perceptron, *GPU, ranks=2) as server:
        (tmp_path / "second.lost").touch()
        answers = concurrently(lambda inputs: infer(server, inputs), requests, 8)
        assert server.get("/api/v1/status")["restarts"] == 1
        assert "(second) has been lost" in server.log()
    for answer, inputs in zip(answers, requests, strict=True):
        assert_same(answer, unsplit(perceptron)(inputs))


def test_the_others_do_the_work_of_a_device_that_stays_lost(perceptron, mock_gpus, tmp_path):
    inputs, only = {"x": floats(2, 64)}, {"VK_DRIVER_FILES": str(tmp_path / "first.json")}
    options = ("--device", "cpu,webgpu", "--device-memory", "1GiB")
    with Server(perceptron, *options, ranks=2, environment=only) as server:
        (tmp_path / "first.json").unlink()
        (tmp_path / "first.lost").touch()
        assert_same(infer(server, inputs), unsplit(perceptron)(inputs))
        assert [each["node_count"] for each in server.get("/api/v1/plan")["stages"]] == [18, 0]
        assert "only relays: webgpu cannot be used" in server.log()


def test_frames_that_are_sent_ahead_keep_their_own_answers(path):
    text = """g (float[rows, 256] x, int64[1] i)
        => (float[rows, 256] y, int64[2] shape, float[1, 256] z) {
        m = MatMul(x, w)
        y = Tanh(m)
        shape = Shape(y)
        z = Gather(y, i)
    }"""
    build(path, text, {"w": floats(256, 256) / 16})
    # From 128 rows on they are, and the last ones do not fit. Every fifth has a bad index.
    sizes = [*range(100, 400, 10), 60_000, 200, 60_000, 300]
    requests = [
        {"x": floats(rows, 256, seed=n), "i": np.array([rows if n % 5 == 4 else n])}
        for n, rows in enumerate(sizes)
    ]
    with Server(path, *GPU, "--device-memory", "80MiB", ranks=1) as server:
        answers = concurrently(lambda inputs: infer_or_error(server, inputs), requests, 8)
        assert metric(server, "stagepipe_restarts_total") == 0
    for number, (answer, inputs) in enumerate(zip(answers, requests, strict=True)):
        if len(inputs["x"]) > 1000 or number % 5 == 4:
            assert ("bounds" if number % 5 == 4 else "--device-memory") in answer.message()
        else:
            assert_same(answer, unsplit(path)(inputs))


def test_a_device_that_shares_its_hosts_memory_stays_within_that_budget(path):
    nodes = "big = Expand(x, size)\n bent = Tanh(big)\n both = Add(big, bent)\n y = ReduceMax(both)"
    build(path, f"g (float[1] x, int64[1] size) => (float[1] y) {{ {nodes} }}")
    with Server(path, *GPU, "--memory", "480MiB", ranks=1) as server:
        refusal = infer_or_error(server, {"x": np.ones(1, "f4"), "size": np.array([30 << 20])})
        assert "more memory than webgpu:0" in refusal.message()
        assert server.ranks()[0]["peak_rss_bytes"] <= 480 * MIB


def test_weights_inside_a_loop_count_on_the_device(path):
    text = """g (float[1, 4096] x) => (float[1, 4096] y) {
        y = Loop(turns, , x) <body = b (int64 i, bool go, float[1, 4096] v)
            => (bool again, float[1, 4096] next) { again = Identity(go)\n next = MatMul(v, w) }>
    }"""
    model = onnx.load(build(path, text, {"turns": 2}))
    weight = onnx.numpy_helper.from_array(floats(4096, 4096) / 64, "w")
    model.graph.node[0].attribute[0].g.initializer.append(weight)
    onnx.save(model, path)
    device_checks.agrees_with_the_cpu(path, "webgpu")


def test_ranks_take_a_hosts_gpus_in_turn_and_share_their_memory(perceptron, mock_gpus, tmp_path):
    stages = plan_of(perceptron, *GPU, ranks=3)["stages"]
    names = [stage["device_name"] for stage in stages]
    assert sorted(name.split()[1] for name in names[:2]) == ["(first)", "(second)"]
    assert names[2] == names[0]
    budgets = [stage["device_budget_bytes"] for stage in stages]
    assert budgets[0] == budgets[2] == pytest.approx(budgets[1] / 2, rel=0.01)

    # Only the one that is named is ever given work.
    for stage in stages[:2]:
        device, name = stage["device_name"].strip(")").split(" (")
        other = tmp_path / f"{'first' if name == 'second' else 'second'}.lost"
        other.touch()
        stagepipe("run", perceptron, "--device", device, "--random", 1, "--verify")
        other.unlink()


def test_a_device_that_cannot_be_used_is_an_error(perceptron, monkeypatch, tmp_path):
    def refusal(device, *options, **settings):
        words = ("run", perceptron, "--random", 1, "--device", device, *options)
        return the_error(stagepipe(*words, status=2, **settings))

    assert "has only webgpu:0 (llvmpipe" in refusal("webgpu:1")
    assert "--onnxruntime" in refusal("cpu,cuda", ranks=2)
    assert "is not a device" in refusal("vulkan")
    assert "lists 3 devices for 2 ranks" in refusal("cpu,cpu,webgpu", ranks=2)
    assert "needs a rank with" in refusal("cpu", "--device-memory", "1GiB")
    assert "--onnxruntime" in refusal("cpu", "--onnxruntime", tmp_path / "none.so")
    monkeypatch.delenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER")
    assert "a software adapter" in refusal("webgpu", ranks=1)
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    assert "no GPU was found" in refusal("webgpu", ranks=2, plain=True)
    assert "no GPU was found" in stagepipe("doctor", *GPU, status=1).stdout.split("FAIL")[1]


def test_doctor_lists_devices_and_says_how_to_install_the_provider(tmp_path):
    assert "warn  rank 0" in stagepipe("doctor", *GPU).stdout.splitlines()[-1]
    shutil.copytree(BUILD / "bin", tmp_path / "bin")
    shutil.copytree(BUILD / "lib", tmp_path / "lib", True, shutil.ignore_patterns("*_ep_*"))
    printed = subprocess.check_output([tmp_path / "bin" / "stagepipe", "doctor"], text=True)
    assert "webgpu:0 (llvmpipe" in printed
    assert f"pip install --no-deps --target '{tmp_path}/lib/stagepipe'" in printed


def test_every_rank_opens_the_onnxruntime_that_is_named(perceptron, tmp_path):
    other = shutil.copy(BUILD / "lib/stagepipe/libonnxruntime.so", tmp_path / "other.so")
    with Server(perceptron, "--onnxruntime", other, "--device", "cpu,webgpu", ranks=2) as server:
        for rank in server.ranks():
            mapped = Path(f"/proc/{rank['pid']}/maps").read_text()
            assert (str(other) in mapped, "/libonnxruntime.so" in mapped) == (True, False)


def test_a_plan_fits_each_device_and_gives_the_faster_more(path, tmp_path, monkeypatch):
    perceptron(path, 16, 1024)  # 64 MiB.
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    assert "give --device-memory" in the_error(stagepipe("plan", path, *GPU, status=2))

    def weights(*options):
        stages = plan_of(path, "--dim", "rows=64", *options, ranks=2)["stages"]
        assert all(each["device_estimated_bytes"] <= each["device_budget_bytes"] for each in stages)
        return [each["weight_bytes"] // MIB for each in stages]

    assert weights("--device", "webgpu,cpu", "--device-memory", "1GiB")[0] >= 56
    assert weights("--device", " CPU, WebGPU:0", "--device-memory", "1GiB")[1] >= 56
    assert weights(*GPU, "--device-memory", "1GiB") == [32, 32]
    assert weights(*GPU, "--device-memory", "70MiB,1GiB") == [16, 48]
    cluster = tmp_path / "cluster.toml"
    cluster.write_text('[[rank]]\n[[rank]]\ndevice = "webgpu"\ndevice_memory = "70MiB"\n')
    assert weights("--cluster", cluster) == [48, 16]

    error = the_error(stagepipe("plan", path, *GPU, "--device-memory", "64MiB", status=3))
    enough = int(error.split("it fits with --device-memory ")[1].split("MiB")[0])
    stagepipe("plan", path, *GPU, "--device-memory", f"{enough}MiB")
    stagepipe("plan", path, *GPU, "--device-memory", f"{enough - 1}MiB", status=3)


def test_a_saved_plan_keeps_its_devices_unless_others_are_given(perceptron, tmp_path):
    saved = tmp_path / "plan.json"
    chosen = ("--device", "cpu,webgpu", "--device-memory", "100MiB")
    stagepipe("plan", perceptron, *chosen, "-o", saved, ranks=2)
    for options, last in [((), ("webgpu", 100 * MIB)), (("--device", "cpu"), ("cpu", 0))]:
        with Server(perceptron, "--plan", saved, *options) as server:
            used = [(rank["device"], rank["device_budget_bytes"]) for rank in server.ranks()]
            assert used == [("cpu", 0), last]


def test_calibration_finds_that_software_is_no_gpu(path, tmp_path):
    perceptron(path, 16, 512)
    options = ("--device", "webgpu,cpu", "--dim", "rows=32", "--threads", 1)
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    with Server(path, *options, "--calibrate", ranks=2, environment=cache) as server:
        plan = server.get("/api/v1/plan")
    modelled = plan_of(path, *options, ranks=2)
    assert plan["calibrated"]
    assert plan["stages"][0]["node_count"] < modelled["stages"][0]["node_count"]


def test_state_is_kept_between_steps_on_a_device(path, tmp_path):
    text = """g (float[4] x, float[4] h) => (float[4] y, float[4] next) {
        next = Add(x, h)
        y = Neg(next)
    }"""
    build(path, text)
    for step in range(3):
        np.savez(tmp_path / f"{step}.npz", x=np.full(4, step + 1, "f4"))
    steps = sorted(tmp_path.glob("*.npz"))
    stagepipe("run", path, *GPU, "--state", "h=next", "-o", tmp_path / "out", "--input", *steps)
    assert np.load(tmp_path / "out" / "2.npz")["y"].tolist() == [-6] * 4
