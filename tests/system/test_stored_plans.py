"""Plan files, cluster files, bundles and drawings."""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import graphs
from graphs import build, floats
from harness import assert_same, cuts, infer, stagepipe, the_error, unsplit
from server import ROOT, Server

SAMPLES = Path(__file__).parent.parent / "samples"


def plan(*arguments):
    return json.loads(stagepipe("plan", *arguments, "--json").stdout)


def test_a_saved_plan_is_followed(perceptron, tmp_path, plain):
    saved = tmp_path / "plan.json"
    wanted = plan(
        perceptron,
        "--ranks",
        3,
        *cuts("m0", "t4"),
        "--dim",
        "rows=5",
        "--memory",
        "300m",
        "-o",
        saved,
    )
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    with Server(perceptron, "--plan", saved, ranks=3 if plain else None, plain=plain) as server:
        used = server.get("/api/v1/plan")
        assert_same(infer(server, {"x": floats(2, 64)}), unsplit(perceptron)({"x": floats(2, 64)}))
    for key in ("last_node", "budget_bytes", "send_bytes"):
        assert [stage[key] for stage in used["stages"]] == [
            stage[key] for stage in wanted["stages"]
        ]


def test_a_saved_cut_that_would_change_the_answer_moves_on(path, tmp_path):
    text = """g (float[8, 16] x) => (float[8, 16] y) {
        a = Abs(x)
        q = QuantizeLinear(a, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        s = Sigmoid(d)
        r = QuantizeLinear(s, scale, zero)
        e = DequantizeLinear(r, scale, zero)
        y = Neg(e)
    }"""
    build(path, text, {"scale": np.float32(0.01), "zero": np.uint8(3)})
    assert "rounded" in the_error(stagepipe("plan", path, *cuts("d"), ranks=2, status=2))
    old = plan(path, "--ranks", 2, *cuts("q"))
    old["stages"][0] |= {"node_count": 3, "last_node": "d"}
    old["stages"][1] |= {"node_count": 4, "first_node": "s"}
    (tmp_path / "old.json").write_text(json.dumps(old))
    inputs = {"x": floats(8, 16)}
    with Server(path, "--plan", tmp_path / "old.json") as server:
        assert server.get("/api/v1/plan")["stages"][0]["last_node"] == "r"
        assert_same(infer(server, inputs), unsplit(path)(inputs))


def test_a_saved_plan_remembers_max_batch_and_counts_rows(perceptron, tmp_path):
    wanted = plan(perceptron, "--max-batch", 8, "-o", tmp_path / "plan.json")
    seconds = wanted["stages"][0]["estimated_seconds"]
    assert wanted["requests_per_second"] == pytest.approx(8 / seconds)
    with Server(perceptron, "--plan", tmp_path / "plan.json") as server:
        assert server.get("/v2/models/m/config")["max_batch_size"] == 8
        assert server.get("/api/v1/plan")["inputs"] == wanted["inputs"]


def test_a_plan_that_does_not_suit_is_refused(perceptron, tmp_path):
    saved = tmp_path / "plan.json"
    good = plan(perceptron, "--ranks", 3, "-o", saved)
    other = graphs.perceptron(tmp_path / "other.onnx", seed=1)
    assert "another model" in the_error(stagepipe("plan", other, "--plan", saved, status=2))
    assert "3 stages" in the_error(
        stagepipe("plan", perceptron, "--plan", saved, "--ranks", 2, status=2)
    )
    assert "stage 0 needs" in the_error(
        stagepipe("plan", perceptron, "--plan", saved, "--memory", "9m", status=3)
    )
    for change, words in [
        ({"format_version": 3}, "upgrade"),
        ({"stages": good["stages"][1:]}, "do not match"),
        ({"stages": 3}, "not a plan"),
    ]:
        saved.write_text(json.dumps(good | change))
        assert words in the_error(stagepipe("plan", perceptron, "--plan", saved, status=2))


def test_a_cluster_file_gives_slow_ranks_less(path, tmp_path):
    graphs.perceptron(path, layers=16, width=1024)
    planned = plan(path, "--cluster", SAMPLES / "cluster-v1.toml", "--dim", "rows=4")
    stages = planned["stages"]
    assert [stage["weight_bytes"] >> 20 for stage in stages] == [32, 16, 16]
    assert [stage["budget_bytes"] >> 30 for stage in stages] == [8, 2, 2]
    assert stages[1]["send_seconds"] == pytest.approx(stages[1]["send_bytes"] * 8 / 1e9)
    assert planned["requests_per_second"] == pytest.approx(
        1 / max(stage["estimated_seconds"] for stage in stages)
    )
    assert planned["latency_seconds"] == pytest.approx(
        sum(stage["estimated_seconds"] + stage["send_seconds"] for stage in stages)
    )

    typed = (
        (SAMPLES / "cluster-v1.toml")
        .read_text()
        .replace("memory", "Memory")
        .replace("2GiB", "2 g")
        .replace("1Gbit", "125 MB/s")
    )
    (tmp_path / "c.toml").write_text(typed.replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert plan(path, "--cluster", tmp_path / "c.toml", "--dim", "rows=4") == planned
    assert (
        "3 of 3" in stagepipe("run", path, "--cluster", tmp_path / "c.toml", "--random", 3).stdout
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no [[rank]]"),
        ("[[rank]]\nmemory = 2GiB", "line 2"),
        ("[[rank]]\nmemroy = 1", "line 2: memroy"),
        ("[[rank]]\nspeed = 0", "line 2: speed"),
        ('[[rank]]\nlink = "1Gb/s"', "not clearly a rate"),
        ("format_version = 2\n[[rank]]", "reads only 1"),
    ],
)
def test_a_bad_cluster_file_is_refused_naming_the_line(perceptron, tmp_path, text, words):
    (tmp_path / "c.toml").write_text(text)
    assert words in the_error(
        stagepipe("plan", perceptron, "--cluster", tmp_path / "c.toml", status=2)
    )


def test_slow_links_bring_the_advice_to_use_fewer_ranks(perceptron, tmp_path):
    (tmp_path / "c.toml").write_text('[[rank]]\ncount = 3\nlink = "10Mbit"')
    assert (
        "1 rank would be about"
        in stagepipe("plan", perceptron, "--cluster", tmp_path / "c.toml").stderr
    )


def awkward_model(path):
    text = """g (int64[n] i, float unused, int64[1] by)
             => (float[n, 40] first, float[n, 40] y, float[400] bias, int64[n] q) {
        first = Gather(w, i)
        q = Div(i, by)
        t = Transpose(w)
        wide = MatMul(first, t)
        bent = com.microsoft.BiasGelu(wide, bias)
        y = MatMul(bent, w)
    }"""
    return build(path, text, {"w": floats(400, 40), "bias": floats(400), "by": [2]})


def test_a_bundles_stages_are_standard_models_and_it_runs_by_itself(path, tmp_path, plain):
    inputs = {"i": np.array([3, 399, 0]), "unused": np.array(1, "f4")}
    oracle = unsplit(awkward_model(path))
    expected, overridden = oracle(inputs), oracle(inputs | {"by": np.array([3])})
    bundle = tmp_path / "bundle"
    for ranks in (6, 4):  # The second replaces the first.
        stagepipe("split", path, "--ranks", ranks, "-o", bundle)
    path.unlink()
    assert len(list(bundle.glob("*.onnx"))) == 4
    values = dict(inputs)

    for rank in range(4):
        onnx.checker.check_model(bundle / f"stage_{rank}.onnx", full_check=True)
        ports = onnx.load(bundle / f"stage_{rank}.onnx").graph.input
        taken = {port.name: values[port.name] for port in ports if port.name != "by"}
        values |= unsplit(bundle / f"stage_{rank}.onnx")(taken)
    assert_same({name: values[name] for name in expected}, expected)
    with Server(bundle, ranks=4 if plain else None, plain=plain) as server:
        assert len(server.ranks()) == 4
        assert_same(infer(server, inputs), expected)
        assert_same(infer(server, inputs | {"by": np.array([3])}), overridden)
    stagepipe("run", bundle, "--random", 2, "--verify")


def test_split_overwrites_nothing_but_a_bundle_and_a_broken_one_is_refused(perceptron, tmp_path):
    assert "not just a bundle" in the_error(
        stagepipe("split", perceptron, "-o", tmp_path, status=2)
    )
    stagepipe("split", perceptron, "--ranks", 2, "-o", tmp_path / "b")
    (tmp_path / "b" / "stage_1.onnx.data").unlink()
    assert "stage_1.onnx.data' is missing" in the_error(stagepipe("plan", tmp_path / "b", status=2))


def test_the_checked_in_plan_still_runs():
    model, saved = SAMPLES / "bundle-v1" / "stage_0.onnx", SAMPLES / "plan-v1.json"
    assert (
        "1 of 1 match" in stagepipe("run", model, "--plan", saved, "--random", 1, "--verify").stdout
    )


def test_the_checked_in_bundle_still_runs(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, -2]], "f4"))
    stagepipe("run", SAMPLES / "bundle-v1", "--input", tmp_path / "x.npy", "--output", tmp_path)
    assert np.load(tmp_path / "x.npz")["y"].tolist() == [[1, 4]]


def drawn_texts(model, ranks):
    dot = stagepipe("plan", model, "--ranks", ranks, "--dot").stdout
    svg = subprocess.run(
        [ROOT / ".toolchain" / "bin" / "dot", "-Tsvg"],
        input=dot,
        capture_output=True,
        text=True,
        check=True,
    )
    return [
        text.text
        for text in ElementTree.fromstring(svg.stdout).iter("{http://www.w3.org/2000/svg}text")
    ]


def test_a_drawing_keeps_names_as_text_and_stays_small(perceptron, tmp_path):
    model = onnx.load(perceptron)
    model.graph.node[0].name = name = r'a"]; b\N {&lt;}'
    onnx.save(model, perceptron)
    texts = drawn_texts(perceptron, 3)
    assert name in texts
    assert texts.count("256 B in 1 value") == 4
    assert (
        len(drawn_texts(graphs.perceptron(tmp_path / "long.onnx", layers=2400, width=4), 4)) < 120
    )
