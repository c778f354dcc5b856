"""Graphs that need more than a plain cut: overrides, sequences, branches, and huge weights."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import build, floats
from harness import (
    assert_same,
    call,
    cuts,
    infer,
    infer_or_error,
    json_request,
    stagepipe,
    the_error,
    unsplit,
)
from server import Server

MIB = 1 << 20


def test_a_request_may_override_a_weight_that_is_an_input(path):
    text = """g (float[n, 32] x, float[32, 32] w, int64[2] to) => (float[?, ?] y) {
        a = Neg(x)
        t = Transpose(w)
        b = MatMul(a, t)
        c = Reshape(b, to)
        y = Abs(c)
    }"""
    oracle = unsplit(build(path, text, {"w": floats(32, 32), "to": [-1, 32]}))
    with Server(path, ranks=5) as server:
        assert [port["name"] for port in server.get("/v2/models/m")["inputs"]] == ["x"]
        for extra in ({}, {"w": floats(32, 32, seed=1)}, {"to": np.array([8, -1])}, {}):
            inputs = {"x": floats(2, 32)} | extra
            assert_same(infer(server, inputs), oracle(inputs))


def test_sequences_and_optionals_go_in_and_out_as_their_parts(path):
    build(
        path,
        """g (seq(float[?]) s, optional(float[2]) o, float[?] x)
             => (seq(float[?]) longer, bool has) {
            n = Neg(x)
            longer = SequenceInsert(s, n)
            has = OptionalHasElement(o)
        }""",
        opset=18,
    )
    inputs = {"s/1": floats(1), "s/0": floats(3), "x": floats(2)}
    longer = {"longer/0": floats(3), "longer/1": floats(1), "longer/2": -floats(2)}
    with Server(path, ranks=3) as server:
        assert_same(infer(server, inputs), longer | {"has": np.array(False)})
        assert_same(infer(server, inputs | {"o": floats(2)}), longer | {"has": np.array(True)})
        assert "NAME/0" in infer_or_error(server, {"x": floats(2)}).message()


def test_a_classifiers_list_of_maps_is_answered(path):
    graph = onnx.parser.parse_graph(
        """g (float[n, 2] x) => (z) {
            p = Softmax(x)
            z = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (p)
        }"""
    )
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    with Server(path, ranks=2) as server:
        _, reply = call(
            server, "POST", "/v2/models/m/infer", json_request({"x": np.zeros((1, 2), "f4")})
        )
    assert {output["name"]: output["data"] for output in reply["outputs"]} == {
        "z/0/keys": [7, 9],
        "z/0/values": [0.5, 0.5],
    }


@pytest.mark.parametrize("flag", ["true", "False"])
def test_a_model_that_is_one_if_is_cut_inside_once_its_flag_is_fixed(path, flag):
    text = """g (float[n, 32] x, bool[1] cached) => (float[n, 32] y) {
        y = If(cached) <
            then_branch = t () => (y) { h = MatMul(x, a)\n y = MatMul(h, b) },
            else_branch = e () => (r) { h = MatMul(x, b)\n k = Tanh(h)\n r = MatMul(k, a) }>
    }"""
    build(path, text, {"a": floats(32, 32), "b": floats(32, 32, seed=1)})
    assert "node 'y' is an If" in stagepipe("plan", path, "--ranks", 2).stderr
    assert "--fix-input cached=true" in the_error(
        stagepipe("plan", path, "--ranks", 2, "--memory", "1m", status=3)
    )
    with Server(path, "--fix-input", f"cached={flag}", ranks=2) as server:
        assert [rank["weight_bytes"] for rank in server.ranks()] == [4096, 4096]
        expected = unsplit(path)({"x": floats(3, 32), "cached": np.array([flag == "true"])})
        assert_same(infer(server, {"x": floats(3, 32)}), expected)
    stagepipe("run", path, "--fix-input", f"cached={flag}", "--random", 2, "--verify", ranks=2)


LARGE = {
    "columns": ("h = Gather(small, i)\n y = MatMul(h, w)", (256, 50_001)),
    "tied": ("h = Gather(w, i)\n t = Transpose(w)\n y = MatMul(h, t)", (50_001, 256)),
    "gemm": ("h = Gather(small, i)\n y = Gemm <alpha = 0.5> (h, w, bias)", (256, 50_001)),
    "gemm-transposed": ("h = Gather(small, i)\n y = Gemm <transB = 1> (h, w, bias)", (50_001, 256)),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_weight_is_split_over_ranks(path, kind, tmp_path):
    body, shape = LARGE[kind]
    weights = {"w": floats(*shape), "small": floats(100, 256), "bias": floats(50_001)}
    oracle = unsplit(build(path, f"g (int64[n] i) => (float[n, 50001] y) {{ {body} }}", weights))
    ends = [0, 99, -1, -100, *([50_000, -50_001, 4223, 4224, 25_000] if kind == "tied" else [])]
    options = ["--balance", "memory", "--dim", "n=9"]
    stagepipe("split", path, "--ranks", 4, *options, "-o", tmp_path / "bundle")
    for model in (path, tmp_path / "bundle"):
        with Server(model, *options, ranks=4) as server:
            assert_same(infer(server, {"i": np.array(ends)}), oracle({"i": np.array(ends)}))
            for outside in (50_001, -50_002):
                assert infer_or_error(server, {"i": np.array([outside])}).status() == "400"
            for rank in server.ranks():
                assert rank["weight_bytes"] < 0.9 * weights["w"].nbytes
                assert rank["peak_rss_bytes"] <= rank["estimated_bytes"]


def test_a_cut_does_not_part_a_product_from_its_bias_and_activation(path):
    layers = (
        f"m{i} = MatMul(h{i}, w)\n b{i} = Add(m{i}, bias)\n h{i + 1} = Relu(b{i})" for i in range(9)
    )
    text = f"g (float[64, 512] h0) => (float[64, 512] h9) {{ {' '.join(layers)} }}"
    build(path, text, {"w": floats(512, 512), "bias": floats(512)})
    stages = json.loads(stagepipe("plan", path, "--ranks", 4, "--json").stdout)["stages"]
    assert [stage["last_node"][0] for stage in stages] == ["h"] * 4


def test_a_fusion_that_ends_at_a_cut_rounds_as_in_the_whole_model(path):
    text = """g (float[4, 64] x) => (float[4, 64] y)
        <float half = {0.5}, float three = {3}, float a = {0.044715}, float b = {0.7978846},
         float one = {1}> {
        n = Neg(x)
        halved = Mul(n, half)
        cubed = Pow(n, three)
        scaled = Mul(cubed, a)
        sum = Add(n, scaled)
        inner = Mul(sum, b)
        bent = Tanh(inner)
        raised = Add(bent, one)
        gelu = Mul(halved, raised)
        y = Neg(gelu)
    }"""
    inputs = {"x": floats(4, 64)}
    expected = unsplit(build(path, text))(inputs)
    with Server(path, *cuts("gelu"), ranks=2) as server:
        np.testing.assert_array_equal(infer(server, inputs)["y"], expected["y"])


def test_a_residual_term_crosses_a_cut_unchanged(path):
    text = """g (float[n, 16, h, w] x) => (float[n, 16, h, w] y) {
        a = Conv(x, k)
        r = Relu(a)
        b = Conv(r, k)
        s = Add(r, b)
        c = Conv(s, k)
        t = Add(c, a)
        y = Neg(t)
    }"""
    oracle = unsplit(build(path, text, {"k": np.abs(floats(16, 16, 1, 1))}))
    x = floats(2, 16, 5, 3)
    x[0, 0, 0] = [np.nan, np.inf, -np.inf]
    with Server(path, *cuts("r", "c"), ranks=3) as server:
        assert_same(infer(server, {"x": x}), oracle({"x": x}))


def test_a_chain_of_50000_nodes_is_planned(path):
    body = "\n".join(f"v{i + 1} = Sin(v{i})" for i in range(50_000))
    build(path, f"g (float[n, 4096] v0) => (float[n, 4096] v50000) {{ {body} }}")
    stages = json.loads(stagepipe("plan", path, "--ranks", 64, "--json").stdout)["stages"]
    assert sum(stage["node_count"] for stage in stages) == 50_000
    assert max(stage["node_count"] for stage in stages) == 782


@pytest.mark.parametrize(
    "name",
    [
        "node/test_layer_normalization_4d_axis1_expanded",
        "node/test_sequence_map_add_2_sequences_expanded",
        "node/test_loop11",
        "node/test_if_opt",
        "node/test_dynamicquantizelinear_expanded",
        "node/test_dequantizelinear_int4",
        "node/test_string_concat_utf8",
        "node/test_attention_4d_gqa_causal_expanded",
        "simple/test_sequence_model4",
    ],
)
def test_a_sample_of_onnxs_backend_models_over_mpi(name):
    folder = Path(onnx.__file__).parent / "backend" / "test" / "data" / name
    stagepipe("run", folder / "model.onnx", "--input", folder, "--verify", ranks=3)


def test_a_functions_default_attributes_apply_at_any_depth(path):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    build(
        path,
        f"""g (float[9] x) => (float[9] a, float[9] b, float[9] c) {{
            a = local.Leak(x)
            b = local.Outer(x)
            c = local.Outer <t = 0.7> (x)
        }}
        {header} Leak <s: float = 0.3> (p) => (q) {{ q = LeakyRelu <alpha: float = @s> (p) }}
        {header} Outer <t> (p) => (q) {{ q = local.Leak <s: float = @t> (p) }}""",
    )
    np.save(path.with_name("x.npy"), -np.ones(9, np.float32))
    stagepipe("run", path, "--input", path.with_name("x.npy"), "--output", path.parent, ranks=2)
    answers = np.load(path.with_name("x.npz"))
    np.testing.assert_allclose([answers[name][0] for name in "abc"], [-0.3, -0.3, -0.7])


def test_a_fusion_that_needs_the_files_names_for_dimensions_is_found_after_a_cut(path):
    text = """g (float[?, ?, 64] x) => (float[a, b, 64] y)
        <float[a, b, 64] h, float[a, b, 64] t, float[a, b, 64] m, float[a, b, 64] biased> {
        h = Abs(x)
        t = Tanh(h)
        m = MatMul(t, w)
        biased = Add(m, bias)
        sum = Add(biased, h)
        y = LayerNormalization(sum, bias, bias)
    }"""
    build(path, text, {"w": floats(64, 64), "bias": floats(64)})
    inputs = {"x": floats(2, 4, 64)}
    with Server(path, *cuts("t"), ranks=2) as server:
        np.testing.assert_array_equal(infer(server, inputs)["y"], unsplit(path)(inputs)["y"])
