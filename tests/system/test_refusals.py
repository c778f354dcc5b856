"""Mistakes in a command, a model or a request: each gets one error that names the cause."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest

from graphs import build, floats, perceptron
from harness import INFER, call, json_request, stagepipe, the_error
from server import BUILD, Server, command

TEXTS = {
    "notes.txt": "",
    "no-hosts": "# None yet.\n",
    "odd-hosts": "localhost cores=2\n",
    "two.toml": "[[rank]]\ncount = 2\n",
    "huge.toml": "[[rank]]\ncount = 4000\n" * 50,
    "list.toml": "[[rank]]\nmemory = [1]\n",
    "stray.toml": "ranks = 2\n",
    "relays.toml": "[[rank]]\nmemory = 0\n",
    "empty.json": '{"format_version": 1}',
    "garbage/input_0.pb": "\x0fgarbage",
}
MODELS = {
    "pair": "(float[n] a, uint8 flag, float[n] s) => (float[n] y) { t = Add(a, s)\n y = Neg(t) }",
    "twice": "(float[2] x) => (float[2] y) { y = Neg(x)\n y = Abs(x) }",
    "rankless": "(float[] x) => (float[] y) { y = Neg(x) }",
    "listed": "(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }",
    "endless": """(float[2] x) => (float[2] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }""",
    "fragile": "(int64[n, 2] x) => (int64[n, 2] y) { zero = Sub(x, x)\n y = Div(x, zero) }",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    for name in ("nothing", "garbage"):
        (folder / name).mkdir()
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    for name, text in MODELS.items():
        build(folder / f"{name}.onnx", f"g {text}")
    (folder / "wide.toml").write_text("[[rank]]\n", encoding="utf-16")
    np.save(folder / "one.npy", floats(2))
    np.save(folder / "large.npy", floats(40_000, 64))
    stagepipe("split", perceptron(folder / "m.onnx"), "-o", folder / "bundle", ranks=2)

    shutil.copytree(folder / "bundle", folder / "swapped")
    for source, target in (("0", "1"), ("1", "0")):
        shutil.copy(folder / f"bundle/stage_{source}.onnx", folder / f"swapped/stage_{target}.onnx")

    perceptron(folder / "short.onnx", save_as_external_data=True, location="short.data")
    model = onnx.load(folder / "short.onnx", load_external_data=False)
    model.graph.initializer[0].dims[0] += 1
    (folder / "short.onnx").write_bytes(model.SerializeToString())
    model.graph.initializer[0].dims[0] = -1
    (folder / "negative.onnx").write_bytes(model.SerializeToString())
    return folder


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "A command, such as plan"),
        ("inspect bundle", "a bundle holds several models"),
        ("plan nothing", "no .onnx file in it"),
        ("plan twice.onnx", "makes 'y', which already exists"),
        ("plan endless.onnx", "local::Again -> local::Again"),
        ("plan short.onnx", "its shape needs 16640 bytes"),
        ("plan negative.onnx", "impossible shape"),
        ("plan swapped", "do not belong together"),
        ("plan m.onnx --balance speed", "neither time nor memory"),
        ("plan m.onnx --shape x=2x3", "so it cannot be [2, 3]"),
        ("plan m.onnx --memory 0", "at least one rank needs more"),
        ("plan m.onnx --ranks 2 --replicas 3", "needs that many ranks"),
        ("plan m.onnx --ranks 2 --cut-after y", "is the last node"),
        ("plan m.onnx --ranks 2 --cut-after h1 --cut-after h2", "makes 3 stages"),
        ("plan m.onnx --plan empty.json", "is not a plan"),
        ("plan m.onnx -o /proc/plan.json", "cannot write"),
        ("plan bundle --plan bundle/plan.json", "leave out --plan"),
        ("plan bundle --cut-after h1", "has settled the cuts"),
        ("plan bundle --ranks 1", "the plan has 2 stages"),
        ("plan bundle --memory 1g,0", "its --memory cannot be 0"),
        ("plan m.onnx --cluster two.toml --ranks 3", "describes 2 ranks, not 3"),
        ("plan m.onnx --cluster huge.toml", "ranks at most"),
        ("plan m.onnx --cluster list.toml", "a number or a string"),
        ("plan m.onnx --cluster stray.toml", "only format_version and [[rank]]"),
        ("plan m.onnx --cluster relays.toml", "gives no rank any memory"),
        ("plan m.onnx --cluster wide.toml", "save it as UTF-8"),
        ("plan pair.onnx --fix-input flag", "is not INPUT=VALUE"),
        ("plan pair.onnx --fix-input other=1", "there is no input 'other'"),
        ("plan pair.onnx --fix-input a=1", "one boolean or integer"),
        ("plan pair.onnx --fix-input flag=300", "cannot hold 300"),
        ("plan pair.onnx --state s=y --state a=y", "is in two pairs"),
        ("plan pair.onnx --state s=y --max-batch 2", "leave it out"),
        ("plan pair.onnx --state s=y --max-sequences 0", "1 or more"),
        ("plan rankless.onnx --state x=y", "with a known rank"),
        (f"plan m.onnx --op-library {BUILD}/lib/libstagepipe.so", "is not an operator library"),
        ("split m.onnx --ranks 2 -o notes.txt/bundle", "cannot make"),
        ("run m.onnx --random 1 --hostfile no-hosts", "--hostfile needs --ranks"),
        ("run m.onnx --random 1 --ranks 2 --hostfile no-hosts", "names no host"),
        ("run m.onnx --random 1 --ranks 2 --hostfile odd-hosts", "is not slots=N"),
        ("run m.onnx --input nothing", "holds no input"),
        ("run pair.onnx --state s=y --random 1 --verify", "leave out --verify"),
        ("run fragile.onnx --random 1 --max-batch 2", "random rows fail"),
        ("serve m.onnx --name a/b", "give another --name"),
        ("serve m.onnx --listen https://localhost:0", "needs --tls-cert"),
        ("serve m.onnx --listen :0 --tls-cert notes.txt", "go together"),
        ("bench m.onnx --svg notes.txt", "is not a .svg file"),
    ],
)
def test_a_wrong_command(folder, line, words):
    assert words in the_error(stagepipe(*line.split(), status=2, cwd=folder))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("pair.onnx --input one.npy", 2, "save them by name in a .npz"),
        ("m.onnx --input garbage", 2, "it is not an onnx.TensorProto"),
        ("listed.onnx --random 1", 2, "give it with --input"),
        ("rankless.onnx --random 1", 2, "set one with --shape"),
        ("m.onnx --input large.npy --max-queued-bytes 1MiB", 3, "raise --max-queued-bytes"),
    ],
)
def test_an_input_that_cannot_run(folder, line, status, words):
    assert words in stagepipe("run", *line.split(), status=status, cwd=folder).stderr


@pytest.mark.parametrize("line", ["bench m.onnx", "doctor", "run m.onnx --random 1 --ranks 3"])
def test_mpirun_around_a_command_that_starts_its_own_ranks(folder, line):
    result = stagepipe(*line.split(), ranks=2, plain=True, status=2, cwd=folder)
    assert "leave out" in the_error(result)


def test_ranks_that_take_too_long_to_start(path):
    chain = "\n".join(f"v{i + 1} = Sin(v{i})" for i in range(20_000))  # Takes seconds to load.
    build(path, f"g (float[2] v0) => (float[2] v20000) {{ {chain} }}")
    result = stagepipe("run", path, "--random", 1, "--start-timeout", 0.1, ranks=2, status=1)
    assert "within 0.1 s" in the_error(result)


def test_a_full_disk_behind_stdout(folder):
    with open("/dev/full", "w") as full:
        line = command(["plan", folder / "m.onnx"], None, False)
        result = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 1
    assert "cannot write to stdout" in the_error(result)


def test_wrong_requests(path):
    build(path, "g (string[n] x) => (string[n] y) { y = Identity(x) }")
    good = json_request({"x": np.array(["a"], object)})
    (given,) = good["inputs"]
    shared = {"parameters": {"shared_memory_region": "r"}}
    with Server(path) as server:
        for change, words in [
            ({"inputs": [given, given]}, "is given twice"),
            ({"inputs": [given | {"data": [1]}]}, "data[0] is not a string"),
            ({"inputs": [given | {"shape": [1] * 100}]}, "dimensions"),
            ({"inputs": [given | shared]}, "shared memory is not supported"),
            ({"outputs": [{"name": "y"}] * 2}, "is asked for twice"),
            ({"outputs": [{"name": "y", "parameters": {"classification": 1}}]}, "needs numbers"),
            ({"parameters": {"sequence_id": "s" * 200}}, "sequence_id"),
        ]:
            status, reply = call(server, "POST", INFER, good | change)
            assert status in {400, 501} and words in reply["error"], change
        assert "one model" in call(server, "POST", "/v2/repository/models/m/unload")[1]["error"]
        assert call(server, "POST", INFER, good)[0] == 200
