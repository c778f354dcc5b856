"""Decoders with recurrent layers, or with layers that see only a window."""

import pytest

from decoders import prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import (
    assert_all_greedy,
    assert_greedy,
    assert_greedy_through_a_loss,
    assert_within_estimates,
    hits_of,
    plan_of,
    tokens_of,
)
from harness import concurrently, stagepipe, the_error
from server import Server

HYBRID, WINDOWED = {"recurrent": (0, 1, 3)}, {"windowed": (0, 2, 3)}


def oracle_of(path, **form):
    return Decoder(FusedDecoder(**form).save(path), head_size=form.get("size", 16))


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (HYBRID, ["--decoding", "packed"]),
        (HYBRID, ["--decoding", "plain"]),
        (HYBRID | {"bits": 4, "bias": True, "size": 80}, ["--cache-tokens", 512]),
        ({"recurrent": (0,), "windowed": (1,)}, ["--tensor-parallel", 3]),
        (WINDOWED, ["--draft", "ngram"]),
    ],
)
def test_the_tokens_of_the_exports_own_loop(path, form, options):
    oracle = oracle_of(path, **form)
    with Server(path, "--cache-type", "fp32", *options, ranks=3) as server:
        assert_all_greedy(server, oracle, prompts(9, 1, 300), 40, 1e-3)
        assert_within_estimates(server)
        assert_greedy_through_a_loss(server, oracle, 1e-3)


def test_sequences_share_microbatches_and_keep_their_tokens(path):
    FusedDecoder(bits=4, accuracy_level=4, **HYBRID).save(path)
    batch = prompts(9, 1, 150)
    with Server(path, "--no-prefix-cache") as server:
        alone = [tokens_of(server, prompt, 200) for prompt in batch]
    with Server(path, "--threads", 2, ranks=2) as server:
        assert concurrently(lambda prompt: tokens_of(server, prompt, 200), batch, 9) == alone
        assert server.ranks()[0]["microbatches"] < 0.8 * 9 * 200


@pytest.mark.parametrize("form", [HYBRID, WINDOWED])
def test_a_next_turn_goes_on_from_the_last(path, form):
    oracle = oracle_of(path, **form)
    first, other = prompts(2, 100, 100)
    with Server(path, ranks=2) as server:
        assert hits_of(server, oracle, first) == 0
        assert hits_of(server, oracle, first + oracle.generate(first, 20) + other) == 112
        assert hits_of(server, oracle, first) == 96
        assert hits_of(server, oracle, first[:95] + other) == 80  # Without the answer's opening.
        # A state is kept where two prompts have been seen to part.
        assert hits_of(server, oracle, first[:40] + other) == (32 if form is WINDOWED else 0)
        assert hits_of(server, oracle, first[:40] + other[::-1]) == 32


def test_layers_with_a_window_give_their_old_blocks_back(path):
    oracle = oracle_of(path, positions=8192, windowed=(0, 1, 2, 3))
    (prompt,) = prompts(1, 4000, 4000)
    whole = 4 * 2 * 32 * 4 * len(prompt)
    with Server(path, "--max-sequences", 1) as server:
        assert server.get("/api/v1/plan")["stages"][0]["state_bytes"] < whole / 8
        assert_greedy(oracle, prompt, tokens_of(server, prompt, 40), 40, 1e-3)
        assert 0 < server.ranks()[0]["state_bytes"] < whole / 8


def test_large_states_cost_sequences_before_the_plan_fails(path):
    FusedDecoder(size=256, **HYBRID).save(path)
    roomy = plan_of(path, "--max-context", 64)
    (stage,) = roomy["stages"]
    budget = stage["estimated_bytes"] - stage["state_bytes"] // 2
    assert 1 < plan_of(path, "--max-context", 64, "--memory", budget)["max_sequences"] <= 8


def test_recurrent_state_turns_speculation_off(path, tmp_path):
    FusedDecoder(**HYBRID).save(path)
    assert plan_of(path, "--draft", "ngram")["draft"] == ""
    done = stagepipe("run", path, "--draft", "ngram", "--random", 2, "--verify", ranks=2)
    assert "--draft is off" in done.stderr
    dense = FusedDecoder().save(tmp_path / "dense.onnx")
    assert "cannot guess" in the_error(stagepipe("plan", dense, "--draft", path, status=2))
