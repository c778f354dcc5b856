"""The packed path on a GPU, on the software Vulkan driver."""

import os
import signal

import numpy as np
import onnx
import pytest

import device_checks
from decoders import decoder, prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import GENERATE, assert_all_greedy, assert_greedy, metric, plan_of, tokens_of
from harness import call, stagepipe, the_error
from server import Server
from streams import events

pytestmark = [pytest.mark.usefixtures("software_gpu"), pytest.mark.timeout(400)]
GPU = ("--device", "webgpu", "--max-context", 256)
ROUNDING = 0.05  # As for a 16-bit model on the CPU.


@pytest.fixture
def small(path):
    return FusedDecoder(bits=4, floats=np.float16, tied=True).save(path)


@pytest.mark.parametrize("devices", device_checks.PLACEMENTS)
def test_a_decoder_agrees_with_the_cpu(small, devices):
    device_checks.agrees_with_the_cpu(small, devices, "--max-context", 128)


def test_its_products_and_attention_run_on_the_device(small):
    device_checks.products_run_on_the_device(small, "--max-context", 64)


def test_the_bytes_copied_for_a_token_do_not_grow_with_the_context(small):
    device_checks.copies_do_not_grow(small, 128, 992)


@pytest.mark.parametrize(
    ("variant", "on_cpu"),
    [
        ({"joined": False, "size": 48, "heads": 3, "cache_heads": 1}, 0),
        ({"attention": {"local_window_size": 21, "scale": 0.5}, "sinks": True}, 0),
        ({"attention": {"rotary_interleaved": 1, "smooth_softmax": 1}, "size": 32}, 0),
        ({"operator": "Attention"}, 0),
        ({"switch": 64}, 0),
        ({"bits": 4, "block": 16, "zeros": "packed", "bias": True, "inner": 48}, 0),
        ({"bits": 8, "block": 64, "zeros": "packed", "bias": True}, 0),
        ({"attention": {"softcap": 3.0}}, 2),
        ({"bits": 4, "zeros": "floats"}, 9),
    ],
    ids=str,
)
def test_the_builders_forms_run_there_or_are_named(path, variant, on_cpu):
    model = FusedDecoder(layers=2, **variant)
    oracle = Decoder(model.save(path), head_size=model.size)
    with Server(path, *GPU, ranks=1) as server:
        (stage,) = server.get("/api/v1/plan")["stages"]
        left = [
            name
            for name in stage["cpu_nodes"]
            if "Mul_" in name or "MatMul" in name or "Att" in name
        ]
        assert len(left) == on_cpu, left
        assert_all_greedy(server, oracle, prompts(6, longest=100), 12, ROUNDING)
        device_checks.assert_within_estimates(server.ranks())


@pytest.mark.parametrize(
    "options", [(), ("--decoding", "plain"), ("--cache-type", "fp32")], ids=str
)
def test_an_unfused_decoder_runs_there(path, options):
    oracle = Decoder(decoder(path))
    with Server(path, *GPU, *options, ranks=2) as server:
        assert_all_greedy(server, oracle, prompts(4, longest=60), 10, 1e-3 if options else ROUNDING)
        device_checks.assert_within_estimates(server.ranks())
        stages = server.get("/api/v1/plan")["stages"]
        assert all((each["device_state_bytes"] > 0) == (not options) for each in stages)


def test_prefixes_are_reused_and_a_killed_rank_loses_no_token(small):
    oracle = Decoder(small, head_size=16)
    (prompt,) = prompts(1, 70, 70)
    with Server(small, *GPU, ranks=2) as server:
        for hits in (0, 64):
            assert_greedy(oracle, prompt, tokens_of(server, prompt, 8), 8, ROUNDING)
            assert metric(server, "stagepipe_prefix_hit_tokens_total") == hits
        tokens, victim = [], server.ranks()[1]["pid"]
        request = {"input_ids": prompt, "max_tokens": 150}
        for event in events(server.address, "/v2/models/m/generate_stream", request):
            if not tokens:
                os.kill(victim, signal.SIGKILL)
            tokens += event["output_ids"]
        assert_greedy(oracle, prompt, tokens, 150, ROUNDING)
        assert metric(server, "stagepipe_restarts_total") == 1


def test_the_cache_shrinks_to_the_device_unless_it_was_promised(path):
    FusedDecoder(size=64, positions=8192).save(path)
    roomy, tight = (
        plan_of(path, "--device", "webgpu", "--device-memory", size) for size in ("2GiB", "500MiB")
    )
    assert roomy["cache_tokens"] == 16 * 8192 > tight["cache_tokens"]
    assert roomy["stages"][0]["device_state_bytes"] == 16 * 8192 * 4 * 2 * 128 * 2
    assert roomy["stages"][0]["state_bytes"] == 0
    promise = ("--device", "webgpu", "--max-context", 8192, "--max-sequences")
    refused = stagepipe("plan", path, *promise, 16, "--device-memory", "500MiB", status=3)
    assert "it fits with --device-memory" in the_error(refused)
    assert "a buffer on webgpu holds" in the_error(
        stagepipe("plan", path, *promise, 2000, status=3)
    )


def test_a_driver_that_gets_attention_wrong_is_refused(small, mock_gpus):
    """Under another name, the software driver is given the shader that it fails at."""
    words = ("run", small, *GPU, "--random", 1, "--verify")
    assert "attention fails its trial" in the_error(stagepipe(*words, status=2))
    stagepipe(*words, "--cache-type", "fp32")


def test_a_generation_that_exhausts_the_device_fails_and_the_next_runs(path, mock_gpus, tmp_path):
    oracle = Decoder(FusedDecoder(layers=1, inner=8192).save(path), head_size=16)
    (prompt,) = prompts(1, 20, 20)
    options = ("--device", "webgpu", "--max-context", 512, "--cache-type", "fp32")
    with Server(path, *options, ranks=1) as server:
        for name in ("first", "second"):
            (tmp_path / f"{name}.full").touch()
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1] * 400, "max_tokens": 2})
        assert (status, "--device-memory" in reply["error"]) == (413, True)
        assert_greedy(oracle, prompt, tokens_of(server, prompt, 4), 4, 1e-3)


@pytest.mark.parametrize("operand", [1, 2], ids=["keys", "values"])
def test_what_is_past_the_caches_range_fails_and_says_what_to_do(path, operand):
    model = onnx.load(FusedDecoder(layers=1, joined=False).save(path))
    (attention,) = (node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    (product,) = (node for node in model.graph.node if node.output[0] == attention.input[operand])
    (weight,) = (each for each in model.graph.initializer if each.name == product.input[1])
    large = onnx.numpy_helper.to_array(weight) * np.float32(1e5)
    weight.CopyFrom(onnx.numpy_helper.from_array(large, weight.name))
    onnx.save(model, path)
    request = {"input_ids": list(range(50)), "max_tokens": 3}
    with Server(path, *GPU) as server:
        status, answer = call(server, "POST", GENERATE, request)
        assert status == 400 and "--cache-type fp32" in answer["error"]
    with Server(path, *GPU, "--cache-type", "fp32") as server:
        assert call(server, "POST", GENERATE, request)[0] == 200
