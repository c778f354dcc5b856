"""No command loses or exposes a user's file, or keeps an answer that is out of date."""

import json
import os
import re
import resource
import shutil
import stat
import subprocess

import numpy as np
import onnx
import pytest

import graphs
from graphs import build, floats
from harness import TEST_OPS, assert_same, infer, stagepipe, the_error, unsplit
from server import Server, command


def request_file(path):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 64], "data": [0.5] * 64}
    path.write_text(json.dumps({"inputs": [tensor]}, indent=1))
    return path


@pytest.mark.parametrize("option", ["--report", "--trace", "--profile"])
def test_no_result_replaces_what_the_command_reads(tmp_path, option):
    model = graphs.perceptron(
        tmp_path / "model.onnx", save_as_external_data=True, location="weights.json"
    )
    request = request_file(tmp_path / "request.json")
    plan = tmp_path / "plan.json"
    stagepipe("plan", model, "-o", plan)
    os.link(request, tmp_path / "twin.json")
    (tmp_path / "link.json").symlink_to(model)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for file in before:
        result = stagepipe("run", model, "--plan", plan, "--input", request, option, file, status=2)
        assert "would replace" in the_error(result)
    assert "would replace" in the_error(
        stagepipe("plan", model, "-o", tmp_path / "weights.json", status=2)
    )
    assert "would replace" in the_error(
        stagepipe("serve", model, "--plan", plan, "--trace", plan, status=2)
    )
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_two_results_do_not_share_a_name(perceptron, tmp_path):
    both = ["--report", tmp_path / "a.json", "--trace", tmp_path / "." / "a.json"]
    assert "both" in the_error(stagepipe("run", perceptron, "--random", 1, *both, status=2))


@pytest.mark.parametrize(
    "name", ["stage_7.onnx", "stage_1.onnx", "stage_old.onnx.data", "config.json"]
)
def test_split_deletes_only_what_it_made(perceptron, tmp_path, name):
    split = ["split", perceptron, "--ranks", 2, "-o", tmp_path / "bundle"]
    stagepipe(*split)
    (tmp_path / "bundle" / name).write_bytes(perceptron.read_bytes())
    assert "not just a bundle" in the_error(stagepipe(*split, status=2))
    assert (tmp_path / "bundle" / name).read_bytes() == perceptron.read_bytes()


def test_what_is_replaced_keeps_its_rights(perceptron, tmp_path):
    commands = [
        ["run", perceptron, "--random", 1, "-o", tmp_path / "out", "--report", tmp_path / "r.json"],
        ["split", perceptron, "-o", tmp_path / "bundle"],
    ]
    for words in commands:
        stagepipe(*words)
    rights = {file: 0o700 if file.is_dir() else 0o600 for file in tmp_path.rglob("*")}
    for file, mode in rights.items():
        file.chmod(mode)
    for words in commands:
        stagepipe(*words)
    assert {file: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.rglob("*")} == rights


def test_a_run_stops_when_it_cannot_write(perceptron, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    words = ["run", perceptron, "--random", 500, "-o", tmp_path / "out"]
    result = stagepipe(*words, status=1, preexec_fn=fill_the_disk)
    assert result.stderr.count("cannot write") < 20
    assert "make room" in result.stderr


def test_resume_redoes_whatever_is_out_of_date(path, tmp_path):
    def save_model(number):
        text = "g (float[n] x, bool flag) => (float[n] y) { z = Mul(x, w) y = Where(flag, z, x) }"
        build(path, text, {"w": np.float32(number)})

    def resume(finished, answer, flag="true"):
        words = ["--input", source, "-o", tmp_path / "out", "--fix-input", f"flag={flag}"]
        assert (
            f"{finished} of 1 input finished" in stagepipe("run", path, *words, "--resume").stdout
        )
        assert np.load(tmp_path / "out" / "a.npz")["y"].tolist() == [answer]

    source = tmp_path / "a.npy"
    np.save(source, np.float32([1]))
    save_model(2)
    resume(0, 2)
    resume(1, 2)
    save_model(3)
    os.utime(path, (0, 0))
    resume(0, 3)
    np.save(source, np.float32([5]))
    os.utime(source, (0, 0))
    resume(0, 15)
    resume(0, 5, flag="false")
    (tmp_path / "out" / "a.npz").write_bytes(b"")
    resume(0, 5, flag="false")
    resume(1, 5, flag="false")


def test_a_string_that_numpy_would_shorten_is_refused(path, tmp_path):
    build(path, "g (string[n] x) => (string[n] y) { y = Identity(x) }")
    tensor = {"name": "x", "datatype": "BYTES", "shape": [1], "data": ["a\0"]}
    (tmp_path / "a.json").write_text(json.dumps({"inputs": [tensor]}))
    result = stagepipe("run", path, "--input", tmp_path / "a.json", "-o", tmp_path, status=2)
    assert "ends in NUL" in result.stderr
    assert not (tmp_path / "a.npz").exists()


@pytest.mark.parametrize("name", ["a\nb", "a\tb\r", "a\x7f\x85é"])
def test_a_name_with_control_characters_comes_back_as_it_is(perceptron, tmp_path, name):
    model = onnx.load(perceptron)
    model.graph.output[0].name = model.graph.node[-1].output[0] = name
    onnx.save(model, perceptron)
    inputs = {"x": floats(1, 64)}
    with Server(perceptron) as server:
        assert server.get("/v2/models/m")["outputs"][0]["name"] == name
        assert_same(infer(server, inputs), unsplit(perceptron)(inputs))
    stagepipe("run", perceptron, "--random", 1, "-o", tmp_path)
    assert list(np.load(tmp_path / "random_0.npz")) == [name]


def test_a_text_file_may_be_a_pipe(perceptron):
    plan = stagepipe("plan", perceptron, "--ranks", 3, "--json").stdout
    for option, text in [("--plan", plan), ("--cluster", "[[rank]]\n" * 3)]:
        result = stagepipe("plan", perceptron, "--json", option, "/dev/stdin", input=text)
        assert len(json.loads(result.stdout)["stages"]) == 3


def test_split_does_not_replace_the_model_that_it_reads(perceptron, tmp_path):
    bundle = tmp_path / "bundle"
    stagepipe("split", perceptron, "--ranks", 2, "-o", bundle)
    before = {file: file.read_bytes() for file in bundle.iterdir()}
    refused = stagepipe("split", bundle / "stage_0.onnx", "-o", bundle, status=2)
    assert "would replace input" in the_error(refused)
    assert {file: file.read_bytes() for file in bundle.iterdir()} == before


def test_only_our_own_results_are_replaced(perceptron, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    np.save(tmp_path / "a.npy", floats(1, 64))
    np.save(tmp_path / "b.npy", floats(1, 64))
    for name in ("a.npz", "random_0.npz"):
        np.savez(out / name, mine=floats(3))
    (out / "b.npz").symlink_to(shutil.copy(perceptron, tmp_path / "other.onnx"))
    request_file(out / "request.json")
    before = {file: file.read_bytes() for file in out.iterdir()}
    for words in (
        ["--input", tmp_path / "a.npy", "-o", out],
        ["--input", tmp_path / "b.npy", "-o", out],
        ["--random", 1, "-o", out],
        ["--random", 1, "--profile", out / "request.json"],
    ):
        assert "would replace" in stagepipe("run", perceptron, *words, status=2).stderr
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_a_result_goes_where_a_link_or_stdout_leads(perceptron, tmp_path):
    (tmp_path / "link.json").symlink_to("new.json")
    stagepipe("plan", perceptron, "-o", tmp_path / "link.json")
    assert json.loads((tmp_path / "new.json").read_text())["stages"]
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        words = ["run", perceptron, "--random", 1, "--report", "/dev/stdout"]
        subprocess.run(command(words), stdout=log, check=True)
    assert re.fullmatch(r'earlier\n1 of 1.*"ranks".*', (tmp_path / "log").read_text(), re.S)


def test_resume_does_not_keep_an_answer_that_failed_its_check(path, tmp_path):
    build(path, "g (float[2] x) => (float[2] y) { y = Softsign(x) }")
    np.save(tmp_path / "a.npy", floats(2))
    words = ["--op-library", TEST_OPS, "--input", tmp_path / "a.npy", "-o", tmp_path / "out"]
    for _ in range(2):
        assert (
            "0 of 1 match"
            in stagepipe("run", path, *words, "--resume", "--verify", status=1).stdout
        )


def test_large_elements_of_many_sizes_do_not_hide_that_rows_mix(path):
    text = "g (float[n, 8] x) => (float[n, 8] y) { s = Softmax <axis = 0> (x)\n y = Add(s, ramp) }"
    build(path, text, {"ramp": -np.array([10, 1e2, 1e3, 1e4, 1e5, 1e6, 0, 0], "f4")})
    refused = stagepipe("run", path, "--random", 1, "--max-batch", 4, status=2)
    assert "rows affect each other" in the_error(refused)
