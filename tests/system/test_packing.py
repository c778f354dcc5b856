"""Which decoders are packed, and that each gives the tokens of its own loop, packed or not."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from decoders import decoder, prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import GENERATE, assert_all_greedy, plan_of
from harness import assert_same, call, infer, stagepipe, the_error, unsplit
from server import Server

EXACT = ["--cache-type", "fp32"]


def check(path, oracle, *options, reason=None, rounding=1e-3, batch=None):
    with Server(path, *options, ranks=2) as server:
        plan = server.get("/api/v1/plan")
        assert plan["decoding"] == ("plain" if reason else "packed"), plan["decoding_reason"]
        assert (reason or "") in plan["decoding_reason"]
        assert_all_greedy(server, oracle, batch or prompts(6, longest=150), 25, rounding)
    return plan


@pytest.mark.parametrize(
    "variant",
    [
        {"joined": False, "size": 48, "heads": 3, "cache_heads": 1},
        {"attention": {"local_window_size": 21, "softcap": 3.0, "scale": 0.5}},
        {"attention": {"local_window_size": 21, "sliding_window_cache": 1}},
        {"attention": {"rotary_interleaved": 1, "smooth_softmax": 1}, "size": 32},
        {"sinks": True, "pruned": True},
        {"operator": "MultiHeadAttention", "cache_heads": 4},
        {"operator": "Attention"},
        {"bits": 4, "tied": True},
        {"bits": 4, "block": 16, "zeros": "packed", "bias": True, "inner": 40},
        {"bits": 4, "block": 128, "zeros": "floats"},
        {"bits": 8, "block": 64, "zeros": "packed", "bias": True},
        {"bits": 2},
    ],
    ids=str,
)
def test_the_builders_forms_are_packed(path, variant):
    model = FusedDecoder(**variant)
    check(path, Decoder(model.save(path), head_size=model.size), *EXACT)


@pytest.mark.parametrize("bits", [0, 4])
def test_16_bit_models_are_packed(path, bits):
    oracle = Decoder(FusedDecoder(floats=np.float16, bits=bits).save(path), head_size=16)
    assert check(path, oracle, rounding=0.05)["cache_type"] == "fp16"


@pytest.mark.parametrize("operator", ["GroupQueryAttention", "Attention"])
def test_rotary_tables_switch_as_in_the_exports_own_loop(path, operator):
    oracle = Decoder(FusedDecoder(switch=128, operator=operator).save(path), head_size=16)
    (longest,) = prompts(1, 198, 198)
    with Server(path, ranks=2) as server:
        assert server.get("/api/v1/plan")["decoding"] == "packed"
        # Each finds the one before it in the cache, from one side of the switch or the other.
        for length in (120, 130, 150, 198, 128, 129, 100):
            assert_all_greedy(server, oracle, [longest[:length]], 25)


@pytest.mark.parametrize(
    "variant",
    [{"switch": 128}, {"attention": {"local_window_size": 21, "sliding_window_cache": 1}}],
)
def test_the_builders_forms_run_plain_too(path, variant):
    oracle = Decoder(FusedDecoder(**variant).save(path), head_size=16)
    check(path, oracle, "--decoding", "plain", reason="asks for it")


class Editor:
    """Changes the nodes of `decoders.decoder`, or of its branch with a past."""

    def __init__(self, path, **variant):
        self.path, self.model = path, onnx.load(decoder(path, **variant))
        self.graph = self.model.graph
        if variant.get("merged"):
            self.graph = self.graph.node[0].attribute[0].g

    def number(self, value, kind=np.int64):
        name = f"number{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.array(value, kind), name))
        return name

    def node(self, name):
        return next(node for node in self.graph.node if node.name == name)

    def replace(self, name, index, text):
        """Puts nodes before that one. `old` is its input at `index`, and `new` becomes that."""
        node = self.node(name)
        place = list(self.graph.node).index(node)
        text = text.replace("old", f'"{node.input[index]}"').replace("new", f"new_{name}")
        node.input[index] = f"new_{name}"
        for added in reversed(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node):
            self.graph.node.insert(place, added)

    def save(self):
        onnx.save(self.model, self.path)
        return Decoder(self.path)


def shift_by_the_last_position(editor):
    editor.replace("places", 1, "last = ReduceMax(old) new = Add(old, last)")


def sum_over_tokens(editor):
    editor.replace("up1", 0, "new = CumSum(old, one)")


def reverse_tokens(editor):
    back, far = editor.number([-1]), editor.number([-(2**62)])
    editor.replace("up1", 0, f"new = Slice(old, {back}, {far}, axis_1, {back})")


def normalise_over_tokens(editor):
    editor.replace("up1", 0, "new = Softmax <axis = 1> (old)")


def regroup_tokens(editor):
    text = "size = Shape(old) bent = Transpose <perm = [0, 2, 1]> (old) new = Reshape(bent, size)"
    editor.replace("up1", 0, text)


def quantise_dynamically(editor):
    editor.replace("up1", 0, "q, s, z = DynamicQuantizeLinear(old) new = DequantizeLinear(q, s, z)")


def see_all_new_tokens(editor):
    editor.node("causal").input[1] = "end"


def bias_by_distance(editor):
    slope = editor.number(0.1, np.float32)
    text = f"back = Sub(columns, rows) gap = Cast <to = 1> (back) slope = Mul(gap, {slope})"
    editor.replace("masked1", 1, text + " new = Add(old, slope)")


def scale_past_position_100(editor):
    late = editor.number(100)
    text = f"late = Greater(end, {late}) more = Cast <to = 1> (late) extra = Mul(old, more)"
    editor.replace("up1", 0, text + " new = Add(old, extra)")


def hide_in_long_prompts(editor):
    text = f"near = Trilu <upper = 1> (all, {editor.number(-24)}) new = And(old, near)"
    editor.replace("visible", 0, "hidden = Not(old) all = Or(old, hidden) " + text)


def swap_cached_heads(editor):
    editor.replace("mixed1", 1, f"new = Gather <axis = 1> (old, {editor.number([1, 0])})")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (shift_by_the_last_position, "ReduceMax"),
        (sum_over_tokens, "CumSum"),
        (reverse_tokens, "Slice"),
        (normalise_over_tokens, "Softmax"),
        (regroup_tokens, "Reshape"),
        (quantise_dynamically, "one scale for all tokens"),
        (see_all_new_tokens, "not causal"),
        (bias_by_distance, "adds a bias"),
        (hide_in_long_prompts, "may change past 24 tokens"),
        (scale_past_position_100, "does not give one result for each token"),
        (swap_cached_heads, "is not a cache"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_cannot_be_shown_to_be_right_runs_plain(path, change, reason):
    editor = Editor(path)
    change(editor)
    check(path, editor.save(), reason=reason)
    assert reason in the_error(stagepipe("plan", path, "--decoding", "packed", status=2))


@pytest.mark.parametrize("window", [20, 1000])
def test_a_window_in_a_mask_is_found_wherever_it_is(path, window):
    editor = Editor(path)
    text = (
        f"back = Sub(rows, columns) near = Less(back, {editor.number(window)}) new = And(old, near)"
    )
    editor.replace("visible", 0, text)
    check(path, editor.save(), batch=prompts(3, 10, 995))


def test_a_merged_export_that_masks_only_one_token_gives_its_prompt_to_the_other_branch(path):
    editor = Editor(path, merged=True)
    see_all_new_tokens(editor)
    oracle = editor.save()
    check(path, oracle, reason="not causal")
    inputs = oracle.inputs(
        [3, 4, 5], {name: past[:, :, :0] for name, past in oracle.run([1])[1].items()}
    )
    with Server(path) as server:
        assert_same(infer(server, inputs), unsplit(path)(inputs))
    plan = check(path, oracle, "--fix-input", "use_cache_branch=true", reason="not causal")
    assert all(stage["node_count"] > 0 for stage in plan["stages"])


def test_caches_may_be_cast_on_their_way_in_and_out(path):
    model = onnx.load(decoder(path))
    ports = [value.name for value in [*model.graph.input, *model.graph.output]]
    for name in [name for name in ports if name.startswith(("past", "present"))]:
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [f"{name} inside" if each == name else each for each in names]
        if name.startswith("past"):
            model.graph.node.insert(0, helper.make_node("Cast", [name], [f"{name} inside"], to=1))
        else:
            model.graph.node.append(helper.make_node("Cast", [f"{name} inside"], [name], to=1))
    onnx.save(model, path)
    check(path, Decoder(path))


def test_a_merged_export_with_a_bias_is_still_cut(path):
    editor = Editor(path, merged=True)
    bias_by_distance(editor)
    editor.save()
    plan = plan_of(path, ranks=2)
    assert plan["decoding"] == "plain"
    assert all(stage["node_count"] > 0 for stage in plan["stages"])


def test_a_configuration_above_the_models_folder_is_not_its_own(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "config.json").write_text("// Someone else's.")
    Editor(tmp_path / "models" / "model.onnx").save()
    assert "decoding is packed" in stagepipe("plan", tmp_path / "models").stdout


@pytest.mark.parametrize("options", [[], ["--decoding", "plain"]], ids=["packed", "plain"])
def test_an_input_may_say_how_many_logits_to_keep(path, options):
    editor = Editor(path)
    count = helper.make_tensor_value_info("num_logits_to_keep", onnx.TensorProto.INT64, [])
    editor.graph.input.append(count)
    text = f"""from = Neg(num_logits_to_keep) starts = Unsqueeze(from, {editor.number([0])})
        new = Slice(old, starts, {editor.number([2**63 - 1])}, axis_1)"""
    editor.replace("logits", 0, text)
    editor.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "kept"
    check(path, editor.save(), *options, reason=options and "asks for it")


def test_16_bit_logits(path):
    editor = Editor(path)
    editor.graph.node[-1].output[0] = "wide"
    editor.graph.node.append(
        helper.make_node("Cast", ["wide"], ["logits"], to=onnx.TensorProto.FLOAT16)
    )
    editor.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    check(path, editor.save(), rounding=0.01)


def test_a_decoder_that_fails_says_why(path):
    editor = Editor(path)
    editor.replace("words", 1, "new = Div(old, position_ids)")
    onnx.save(editor.model, path)
    with Server(path) as server:
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1]})
    assert (status, "division by zero" in reply["error"]) == (400, True)


def test_a_cache_that_drops_tokens_is_an_error(path):
    editor = Editor(path)
    for node in editor.graph.node:
        for names in (node.input, node.output):
            names[:] = ["whole" if name == "present.0.key" else name for name in names]
    bounds = [editor.number([number]) for number in (-30, 10**6, 2)]
    editor.graph.node.append(helper.make_node("Slice", ["whole", *bounds], ["present.0.key"]))
    onnx.save(editor.model, path)
    assert plan_of(path)["decoding"] == "plain"
    with Server(path) as server:
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1] * 29, "max_tokens": 9})
    assert (status, "keeps 30 of 31 tokens" in reply["error"]) == (400, True)
