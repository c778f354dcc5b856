"""Mixtures of experts on the packed path."""

import pytest

from decoders import prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import (
    assert_all_greedy,
    assert_greedy_through_a_loss,
    assert_within_estimates,
    tokens_of,
)
from harness import concurrently
from server import Server

AS_GPT_OSS = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.0}


@pytest.mark.parametrize(
    ("form", "group"),
    [
        ({"bias": True, "mixing": AS_GPT_OSS}, 1),
        ({"bias": True, "chosen": 3}, 3),
        ({"bits": 4, "bias": True, "mixing": AS_GPT_OSS, "sinks": True}, 1),
        ({"bits": 4, "bias": True, "chosen": 3}, 3),
        ({"bits": 4, "block": 16, "chosen": 1}, 1),
        ({"bits": 4, "mixing": {"normalize_routing_weights": 0}}, 1),  # It stays ONNX Runtime's.
    ],
)
def test_the_tokens_of_the_exports_own_loop(path, form, group):
    oracle = Decoder(FusedDecoder(experts=7, **form).save(path), head_size=16)
    with Server(path, "--cache-type", "fp32", "--tensor-parallel", group, ranks=3) as server:
        assert server.get("/api/v1/plan")["decoding"] == "packed"
        assert_all_greedy(server, oracle, prompts(9, 1, 150), 20, 1e-3)
        assert_within_estimates(server)
        assert_greedy_through_a_loss(server, oracle, 1e-3)


def test_rounded_experts_give_the_same_tokens_whatever_the_company(path):
    FusedDecoder(experts=8, bits=4, accuracy_level=4).save(path)
    batch = prompts(9, 1, 150)
    with Server(path) as server:
        alone = [tokens_of(server, prompt, 20) for prompt in batch]
    with Server(path, "--threads", 2, ranks=2) as server:
        assert concurrently(lambda prompt: tokens_of(server, prompt, 20), batch, 9) == alone


@pytest.mark.parametrize(("bits", "experts"), [(4, 128), (0, 24)])
def test_a_layer_larger_than_a_rank_is_shared_in_a_group(path, bits, experts):
    FusedDecoder(layers=1, size=128, inner=1024, experts=experts, bits=bits).save(path)
    budget = path.stat().st_size + 16 * 2**20
    options = ["--memory", budget, "--max-context", 64, "--tensor-parallel", 4]
    with Server(path, *options, ranks=4) as server:
        assert_all_greedy(server, Decoder(path, head_size=128), prompts(2, 1, 9), 4, 0.1)
        assert_within_estimates(server)
        assert all(rank["weight_bytes"] < 0.3 * path.stat().st_size for rank in server.ranks())
