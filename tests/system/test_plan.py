"""`stagepipe plan`, and reading models."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphs
from graphs import build, floats
from harness import cuts, stagepipe, the_error
from server import MPICH

MIB = 1 << 20


def plan(model, ranks, *options):
    return json.loads(stagepipe("plan", model, "--ranks", ranks, "--json", *options).stdout)


def column(planned, key):
    return [stage[key] for stage in planned["stages"]]


def test_the_table_and_the_saved_file_tell_the_same_plan(perceptron, tmp_path):
    options = ["--memory", "1g", "--dim", "rows=16"]
    table = stagepipe(
        "plan", perceptron, "--ranks", 3, *options, "-o", tmp_path / "plan.json"
    ).stdout
    saved = json.loads((tmp_path / "plan.json").read_text())
    assert saved == plan(perceptron, 3, *options)
    assert "planned for x [16, 64]" in table
    assert len(re.findall(r"^ +\d +\d +32.0 KiB .* 1.0 GiB", table, re.MULTILINE)) == 3
    assert column(saved, "weight_bytes") == [2 * 64 * 64 * 4] * 3
    assert column(saved, "send_bytes") == [16 * 64 * 4] * 3


def test_the_plan_file_keeps_the_keys_of_its_checked_in_sample(perceptron):
    sample = json.loads(
        (Path(__file__).parent.parent / "samples" / "decoder-plan-v2.json").read_text()
    )
    planned = plan(perceptron, 2)
    assert planned["format_version"] == sample["format_version"]
    assert set(planned) >= set(sample)
    assert set(planned["stages"][0]) >= set(sample["stages"][0])


def table_then_layers(path):
    body = "\n".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(8))
    weights = {f"w{i}": floats(1024, 1024) for i in range(8)} | {"table": floats(8192, 1024)}
    return build(
        path,
        f"g (int64[512] i) => (float[512, 1024] h8) {{ h0 = Gather(table, i)\n {body} }}",
        weights,
    )


def test_balance_and_budgets_move_the_cut(path):
    table_then_layers(path)
    by_time = plan(path, 2)
    assert column(by_time, "weight_bytes") == [48 * MIB, 16 * MIB]
    assert column(plan(path, 2, "--balance", "memory"), "weight_bytes") == [32 * MIB, 32 * MIB]
    tighter = by_time["stages"][0]["estimated_bytes"] - 1
    assert column(plan(path, 2, "--memory", f"{tighter},1g"), "weight_bytes") == [
        44 * MIB,
        20 * MIB,
    ]


@pytest.mark.skipif(bool(MPICH), reason="MPICH takes 3 MiB more, which only `run` and `serve` see")
def test_what_is_suggested_for_a_model_that_does_not_fit_does_fit(path):
    graphs.perceptron(path, layers=8, width=2048)
    message = the_error(stagepipe("plan", path, "--ranks", 2, "--memory", "140MiB", status=3))
    memory, ranks = map(int, re.search(r"--memory (\d+)MiB, or on (\d+)", message).groups())
    assert "weight 'w0' alone is 16.0 MiB" in message
    stagepipe("run", path, "--random", 8, "--memory", f"{memory}MiB", ranks=2)
    stagepipe("run", path, "--random", 8, "--memory", "140MiB", ranks=ranks)
    stagepipe("plan", path, "--ranks", 2, "--memory", f"{memory - 1}MiB", status=3)
    stagepipe("plan", path, "--ranks", ranks - 1, "--memory", "140MiB", status=3)


def test_planning_reads_no_weight(path, tmp_path):
    build(
        path,
        """g (int64[1] i) => (float[1, 1024] y) {
            p = Gather(a, i)
            q = Gather(b, i)
            y = Add(p, q)
        }""",
    )
    model, half = onnx.load(path), 2**31 + 4096
    for name, offset in [("a", 0), ("b", half)]:
        table = model.graph.initializer.add(
            name=name, dims=[half // 4096, 1024], data_type=1, data_location=1
        )
        for key, value in {"location": "tables", "offset": offset, "length": half}.items():
            table.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "tables").open("wb") as sparse:
        sparse.truncate(2 * half)
    stagepipe("run", path, "--random", 2, "--memory", "5g", "--report", tmp_path / "report.json")
    (rank,) = json.loads((tmp_path / "report.json").read_text())["ranks"]
    assert rank["weight_bytes"] == 2 * half
    assert rank["peak_rss_bytes"] < 150 * MIB


def test_a_tied_weight_is_counted_on_both_ranks_and_never_sent(path):
    text = """g (int64[4] i) => (float[4, 500] y) {
        h = Gather(w, i)
        t = Transpose(w)
        y = MatMul(h, t)
    }"""
    planned = plan(build(path, text, {"w": floats(500, 32)}), 2)
    assert column(planned, "weight_bytes") == [500 * 32 * 4] * 2
    assert column(planned, "send_bytes")[0] == 4 * 32 * 4


def test_sizes_that_depend_on_data_are_listed(expander):
    result = stagepipe("plan", expander, "--json")
    assert "big" in json.loads(result.stdout)["unsized_values"]
    assert "the estimate is partial" in result.stderr


def test_no_cut_carries_a_sequence_or_splits_a_quantised_group(path):
    build(
        path,
        """g (uint8[4] x) => (float[4] y) {
            d = DequantizeLinear(x, scale)
            r = Sigmoid(d)
            q = QuantizeLinear(r, scale)
            s = SequenceConstruct(q)
            e = SequenceAt(s, zero)
            y = Cast <to = 1> (e)
        }""",
        {"scale": np.float32(0.01), "zero": np.int64(0)},
    )
    assert column(plan(path, 4), "last_node") == ["q", "e", "y", ""]
    assert "name another node" in the_error(
        stagepipe("plan", path, "--ranks", 2, *cuts("s"), status=2)
    )
    stagepipe("run", path, "--random", 3, "--verify", ranks=4)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] x) {}",
        "g (float[2] x) => (float[400] w, float[400] y) { y = Neg(w) }",
        """g (float[3, 400] x) => (float[3, 400] y) {
            y = Neg(b)
            b = com.microsoft.BiasGelu(a, w)
            a = Abs(x)
        }""",
    ],
    ids=["no nodes", "constant outputs", "stored backwards"],
)
def test_unusual_graphs_run(path, text):
    stagepipe("run", build(path, text, {"w": floats(400)}), "--random", 2, "--verify", ranks=3)


def test_linked_external_data_loads_as_in_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    graphs.perceptron(snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    stagepipe("run", snapshot / "m.onnx", "--random", 1, "--output", tmp_path / "before")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../blobs/{number}")
    stagepipe("run", "snapshot/m.onnx", "--random", 1, "--output", "after", ranks=2, cwd=tmp_path)
    before, after = (np.load(tmp_path / name / "random_0.npz")["y"] for name in ("before", "after"))
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("location", "/data", "inside the model's folder"),
        ("location", "../data", "inside the model's folder"),
        ("location", "gone", "gone' is missing"),
        ("offset", "90000", "past the end of"),
        ("offset", "-1", "not a byte count"),
    ],
)
def test_bad_external_data_is_refused_naming_the_weight(path, key, value, words):
    graphs.perceptron(path, save_as_external_data=True, location="data")
    model = onnx.load(path, load_external_data=False)
    next(
        entry for entry in model.graph.initializer[2].external_data if entry.key == key
    ).value = value
    path.write_bytes(model.SerializeToString())
    message = the_error(stagepipe("plan", path, status=2))
    assert "weight 'w2'" in message
    assert words in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"\x08\0\0\0\0\0\0\0" + b'{"a":{}}', "safetensors"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (b"", "empty"),
    ],
)
def test_a_file_that_is_no_model_is_told_for_what_it_is(path, content, words):
    path.write_bytes(content)
    assert words in the_error(stagepipe("plan", path, status=2))


def test_a_cycle_is_named(path):
    build(path, "g (float[2] x) => (float[2] y) { a = Add(x, b)\n b = Neg(a)\n y = Abs(b) }")
    assert "cycle through nodes 'a', 'b'" in the_error(stagepipe("plan", path, status=2))


def test_shape_inference_gets_a_long_list_of_sizes(path):
    parts = ", ".join(f"p{i}" for i in range(200))
    text = f"g (float[400] x) => (float[2] y) {{ {parts} = Split(x, sizes)\n y = Add(p0, p199) }}"
    stagepipe("run", build(path, text, {"sizes": [2] * 200}), "--random", 1, "--verify", ranks=2)


def test_planning_sizes_a_large_mask_without_making_it(path, tmp_path):
    text = """g (float[n] x) => (float y) {
        n = Shape(x)
        square = Concat <axis = 0> (n, n)
        ones = ConstantOfShape(square)
        mask = Trilu(ones)
        masked = Mul(mask, x)
        y = ReduceSum <keepdims = 0> (masked)
    }"""
    np.save(tmp_path / "x.npy", floats(4))
    options = ["--dim", "n=10000", "--memory", "4g", "--report", tmp_path / "report.json"]
    stagepipe("run", build(path, text), "--input", tmp_path / "x.npy", *options)
    (rank,) = json.loads((tmp_path / "report.json").read_text())["ranks"]
    assert rank["peak_rss_bytes"] < 100 * MIB < 2 * 4 * 10000**2 < rank["estimated_bytes"]
