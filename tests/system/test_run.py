"""`stagepipe run` and its files."""

import json
import resource

import numpy as np
import onnx
import pytest

from graphs import build, floats
from harness import assert_same, json_request, stagepipe, the_error, unsplit


def test_every_kind_of_input_gives_the_unsplit_answer(perceptron, tmp_path, plain):
    folder = tmp_path / "in"
    (folder / "test_data_set_0").mkdir(parents=True)
    x = floats(5, 64)
    np.savez(folder / "named.npz", x=x)
    np.savez_compressed(folder / "unnamed.npz", x)
    np.save(folder / "plain.npy", x)
    np.save(folder / "fortran.npy", np.asfortranarray(x))
    np.save(folder / "big endian.npy", x.astype(">f4"))
    (folder / "request.JSON").write_text(json.dumps(json_request({"x": x})), "utf-8-sig")
    typed = onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, x.shape, x.ravel())
    onnx.save_tensor(typed, folder / "test_data_set_0" / "input_0.pb")
    stems = {file.stem for file in folder.iterdir()} | {"apart"}
    (folder / "notes.txt").write_text("not an input")
    np.save(tmp_path / "apart.npy", x)

    output, report = tmp_path / "out" / "deep", tmp_path / "report.json"
    arguments = ["--input", folder, tmp_path / "apart.npy", "--output", output, "--report", report]
    result = stagepipe("run", perceptron, *arguments, "--verify", ranks=3, plain=plain)
    assert "8 of 8 match the unsplit model" in result.stdout
    assert {file.name for file in output.iterdir()} == {f"{stem}.npz" for stem in stems}
    for file in output.iterdir():
        assert_same(dict(np.load(file)), unsplit(perceptron)({"x": x}))
    assert [rank["rank"] for rank in json.loads(report.read_text())["ranks"]] == [0, 1, 2]


def test_strings_scalars_and_odd_names_survive_npz(path, tmp_path):
    build(
        path,
        """g (string[n] t, bool b, float16[e] h) => (string[n] "ü/t", bool b, float16[e] h) {
            "ü/t" = Identity(t)
        }""",
    )
    inputs = {
        "t": np.array(["", "größe😀", "b"]),
        "b": np.array(True),
        "h": np.zeros(0, np.float16),
    }
    np.savez(tmp_path / "a.npz", **inputs)
    for _ in range(2):  # The second replaces the first's file.
        stagepipe("run", path, "--input", tmp_path / "a.npz", "--output", tmp_path / "out")
    answer = np.load(tmp_path / "out" / "a.npz")
    for name, source in [("ü/t", "t"), ("b", "b"), ("h", "h")]:
        np.testing.assert_array_equal(answer[name], inputs[source], strict=True)


def test_bad_inputs_are_named_and_the_rest_are_done(perceptron, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    np.savez(folder / "good.npz", x=floats(2, 64))
    np.savez(folder / "misnamed.npz", z=floats(2, 64))
    np.save(folder / "double.npy", np.zeros((2, 64)))
    np.save(folder / "pickle.npy", np.array([{}], object))
    np.save(folder / "short.npy", floats(2, 64))
    (folder / "short.npy").write_bytes((folder / "short.npy").read_bytes()[:-4])
    whole = (folder / "good.npz").read_bytes()
    (folder / "cut.npz").write_bytes(whole[:300])
    (folder / "flipped.npz").write_bytes(whole[:300] + bytes([whole[300] ^ 1]) + whole[301:])
    (folder / "empty.json").write_text("")

    result = stagepipe(
        "run", perceptron, "--input", folder, "--output", tmp_path / "out", ranks=2, status=2
    )
    for name, words in {
        "misnamed.npz": "no input 'z'",
        "double.npy": "datatype is FP64",
        "pickle.npy": "astype",
        "short.npy": "truncated",
        "cut.npz": "truncated",
        "flipped.npz": "damaged",
        "empty.json": "empty",
    }.items():
        assert any(f"{name}': " in line and words in line for line in result.stderr.splitlines()), (
            name
        )
    assert "7 of 8 inputs failed" in result.stderr
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["good.npz"]


def test_a_failure_inside_a_stage_gives_status_1(path, tmp_path, plain):
    build(
        path, "g (int64[1] i) => (float[1] y) { j = Abs(i)\n y = Gather(t, j) }", {"t": floats(3)}
    )
    np.save(tmp_path / "good.npy", [1])
    np.save(tmp_path / "bad.npy", [9])
    result = stagepipe(
        "run",
        path,
        "--input",
        tmp_path,
        "--output",
        tmp_path / "out",
        ranks=2,
        plain=plain,
        status=1,
    )
    assert "bad.npy': rank 1: node 'y' (Gather)" in result.stderr
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["good.npz"]


def test_an_output_that_cannot_be_finished_leaves_no_file(perceptron, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    arguments = ["--random", 2, "--dim", "rows=100", "--output", tmp_path / "out"]
    result = stagepipe("run", perceptron, *arguments, status=1, preexec_fn=limit_file_size)
    assert "cannot write" in result.stderr
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--input or --random"),
        (["--input", "none.npz"], "does not exist"),
        (["--input", "model.onnx"], "is not a .npz"),
        (["--input", "a.npz", "a.npy", "--output", "out"], "would both be written"),
        (["--input", "a.npz", "--output", "."], "would replace"),
        (["--random", 1, "--report", "model.onnx"], "would replace"),
        (["--random", 1, "--output", "a.npy"], "cannot make"),
    ],
)
def test_mistakes_are_refused_before_any_work(perceptron, tmp_path, arguments, words):
    np.savez(tmp_path / "a.npz", x=floats(1, 64))
    np.save(tmp_path / "a.npy", floats(1, 64))
    result = stagepipe("run", perceptron, *arguments, cwd=tmp_path, status=2)
    assert words in the_error(result)
    assert "loading" not in result.stderr


def test_verify_notices_a_different_answer(path):
    build(path, "g (float[50] x) => (float[50] y) { y = RandomNormalLike(x) }")
    assert (
        "differs from the unsplit model's"
        in stagepipe("run", path, "--random", 1, "--verify", ranks=1, status=1).stderr
    )


def test_verify_says_when_the_model_itself_is_random(path):
    text = "g (float[9] x) => (float[9] y) { r = RandomNormalLike(x)\n y = Neg(r) }"
    result = stagepipe("run", build(path, text), "--random", 1, "--verify", ranks=2, status=1)
    assert "'r' (RandomNormalLike) draws random numbers" in result.stderr
    assert result.stdout.endswith("0 of 1 match the unsplit model\n")


def test_bfloat16_outputs_are_written_as_float32(path, tmp_path):
    build(path, "g (float[3] x) => (bfloat16[3] y) { y = Cast <to = 16> (x) }")
    np.save(tmp_path / "x.npy", np.array([1.5, -256, 1.001], np.float32))
    stagepipe("run", path, "--input", tmp_path / "x.npy", "-o", tmp_path / "out")
    y = np.load(tmp_path / "out" / "x.npz")["y"]
    assert (y.dtype, y.tolist()) == (np.float32, [1.5, -256, 1])
