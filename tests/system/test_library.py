"""The installed package, operator libraries, `inspect` and `run --profile`."""

import json
import shutil
import subprocess
import xml.etree.ElementTree as xml

import numpy as np
import onnx
import pytest

from graphs import build, floats
from harness import TEST_OPS, cuts, infer, infer_or_error, stagepipe, the_error, unsplit
from server import BUILD, ROOT, STAGEPIPE, Server, mpirun

TOOLS = ROOT / ".toolchain" / "bin"


def check(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The package, and each example built against it."""
    prefix = tmp_path_factory.mktemp("installed")
    check(TOOLS / "cmake", "--install", BUILD, "--prefix", prefix)
    for example in ("embed", "custom_op", "pipeline"):
        check(
            TOOLS / "cmake",
            "-S",
            ROOT / "examples" / example,
            "-B",
            prefix / example,
            "-G",
            "Ninja",
            f"-DCMAKE_PREFIX_PATH={prefix}",
            f"-DCMAKE_CXX_COMPILER={TOOLS / 'g++'}",
            f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}",
        )
        check(TOOLS / "cmake", "--build", prefix / example)
    return prefix


def test_a_program_embeds_the_installed_library(installed, perceptron):
    output = check(installed / "embed" / "embed", perceptron)
    assert f"{6 * 64 * 64} parameters\noutput y: 256 bytes of FP32\nslowest node: " in output
    assert "node_count" in check(installed / "bin" / "stagepipe", "inspect", perceptron, "--json")
    for header in (installed / "include").rglob("*.h"):
        for line in header.read_text().splitlines():
            if line.startswith("#include"):
                assert line.startswith('#include "stagepipe/') or "." not in line, header


def test_a_program_runs_a_pipeline_over_ranks(installed, perceptron):
    printed = check(installed / "pipeline" / "pipeline", perceptron).splitlines()
    assert printed[0] == "2 ranks"
    expected = unsplit(perceptron)({"x": np.ones((1, 64), "f4")})["y"]
    np.testing.assert_allclose(np.float32(printed[1].split()), expected[0], atol=1e-5)


def test_the_example_operator_runs_on_three_ranks(installed, path, plain):
    build(
        path,
        """g (float[n] x) => (float[n] y) {
            a = example.ClampNorm <limit = 10.0> (x)
            b = example.ClampNorm <limit = 5.0> (a)
            y = example.ClampNorm(b)
        }""",
    )
    library = installed / "custom_op" / "libclamp_norm.so"
    with Server(path, "--op-library", library, ranks=3, plain=plain) as server:
        assert [stage["node_count"] for stage in server.get("/api/v1/plan")["stages"]] == [1, 1, 1]
        error = infer_or_error(server, {"x": np.float32([np.inf])})
        assert "node 'a' (ClampNorm) failed: the input is not finite" in error.message()
        np.testing.assert_allclose(
            infer(server, {"x": np.float32([30, 40])})["y"], [0.6, 0.8], 1e-6
        )


def test_both_kinds_of_library_work_together_and_in_a_bundle(path, tmp_path):
    build(
        path,
        "g (float[4] x) => (float[4] y) { a = Neg(x)\n b = local.Sleep(a)\n y = local.Twice(b) }",
    )
    libraries = ["--op-library", TEST_OPS, "--op-library", TEST_OPS.with_name("libort_ops.so")]
    np.save(tmp_path / "x.npy", floats(4))
    stagepipe("split", path, *libraries, *cuts("b"), "-o", tmp_path / "bundle", ranks=2)
    assert onnx.load(tmp_path / "bundle" / "stage_0.onnx").graph.node[1].domain == "local"
    for model, ranks in ((path, 3), (tmp_path / "bundle", 2)):
        files = ["--input", tmp_path / "x.npy", "--output", tmp_path]
        stagepipe("run", model, *libraries, *files, "--verify", ranks=ranks)
        np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["y"], -2 * floats(4))


@pytest.mark.parametrize("fault", ["cannot open", "another version"])
def test_a_rank_without_the_same_library_stops_the_start(perceptron, tmp_path, fault):
    """/proc/self/cwd is one path that leads to another folder on each rank."""
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    shutil.copy(TEST_OPS, tmp_path / "first" / "ops.so")
    if fault == "another version":
        (tmp_path / "second" / "ops.so").write_bytes(TEST_OPS.read_bytes() + b"\0")
    run = [STAGEPIPE, "run", perceptron, "--random", "1", "--op-library", "/proc/self/cwd/ops.so"]
    first, second = (["--wdir", tmp_path / name, *run] for name in ("first", "second"))
    result = subprocess.run(
        [*mpirun(1), *first, ":", "-n", "1", *second], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 2
    assert the_error(result).startswith(f"rank 1 on {check('uname', '-n').strip()}: --op-library")
    assert fault in the_error(result)


def test_a_file_that_is_no_operator_library_is_refused(perceptron):
    result = stagepipe("plan", perceptron, "--op-library", perceptron, status=2)
    assert "--op-library: cannot load" in the_error(result)


def test_verify_names_the_first_value_that_differs(path):
    build(path, "g (float[4] x) => (float[4] y) { a = Neg(x)\n b = Softsign(a)\n y = Exp(b) }")
    result = stagepipe(
        "run", path, "--op-library", TEST_OPS, "--random", 2, "--verify", ranks=2, status=1
    )
    assert "the first value that differs is 'b', from node 'b' (Softsign)" in result.stderr


def test_a_profile_covers_every_rank(perceptron, tmp_path):
    result = stagepipe("run", perceptron, "--random", 5, "--profile", tmp_path / "p.json", ranks=3)
    profile = json.loads((tmp_path / "p.json").read_text())
    assert [node["name"] for node in profile["nodes"]] == [
        n.name for n in onnx.load(perceptron).graph.node
    ]
    assert {node["rank"] for node in profile["nodes"]} == {0, 1, 2}
    for node in profile["nodes"]:
        assert (node["runs"], node["outputs"], node["seconds"] > 0) == (
            5,
            [{"shape": [1, 64]}],
            True,
        )
    assert {each["op_type"]: each["node_count"] for each in profile["operators"]} == {
        "MatMul": 6,
        "Tanh": 6,
        "Add": 6,
    }
    assert "The slowest 18 of 18 nodes" in result.stdout
    assert "MatMul" in stagepipe("run", perceptron, "--profile", "--random", 1).stdout


def test_inspect(perceptron):
    facts = json.loads(stagepipe("inspect", perceptron, "--json", "--dim", "rows=10").stdout)
    assert facts["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 64], "dimension_names": ["rows", ""]}
    ]
    assert facts["op_histogram"] == {"Add": 6, "MatMul": 6, "Tanh": 6}
    assert (facts["node_count"], facts["weight_bytes"]) == (18, 4 * facts["parameter_count"])
    assert (facts["estimated_activation_bytes"], facts["unsized_values"]) == (3 * 10 * 64 * 4, [])
    assert facts["metadata"]["opsets"][""] == 17
    assert "x  FP32 [rows, 64]" in stagepipe("inspect", perceptron).stdout


def test_any_name_stays_text_in_a_drawing(perceptron):
    model = onnx.load(perceptron)
    names = ['say "hi"', "back\\slash\\", "{a|b}", "<b>&amp;", "\\N", "two\nlines"]
    for index, node in enumerate(model.graph.node):
        node.name = names[index] if index < len(names) else ""
    onnx.save(model, perceptron)
    dot = stagepipe("inspect", perceptron, "--dot").stdout
    assert dot == stagepipe("inspect", perceptron, "--dot").stdout
    drawing = xml.fromstring(check(TOOLS / "dot", "-Tsvg", input=dot))
    texts = [element.text for element in drawing.findall(".//{*}text")]
    assert {*names[:-1], "two\\x0alines", "[rows, 64]"} <= set(texts)
    assert texts.count("MatMul") == 6
    assert len(drawing.findall(".//{*}ellipse[@fill='lightgrey']")) == 6


def test_the_shape_of_an_operators_result_is_the_real_one(path):
    nodes = "same = local.CrashIfNegative(x)\n y = Shape(same)"
    build(path, f"g (float[?, 3] x) => (int64[2] y) {{ {nodes} }}")
    with Server(path, "--op-library", TEST_OPS) as server:
        assert infer(server, {"x": np.ones((5, 3), "f4")})["y"].tolist() == [5, 3]
