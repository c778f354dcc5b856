"""Several ranks as one stage."""

import json
import os
import signal

import numpy as np
import onnx
import pytest

from decoders import decoder, prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import (
    GENERATE,
    assert_all_greedy,
    assert_within_estimates,
    metric,
    plan_of,
    tokens_of,
)
from harness import call, concurrently, eventually, receive, send, stagepipe, stopped, the_error
from server import Server
from streams import events

GROUP = ("--tensor-parallel", 2)


@pytest.mark.parametrize(
    ("variant", "size", "ranks"),
    [
        ({"bits": 4, "tied": True, "size": 32, "sinks": True}, 2, 4),
        (
            {
                "heads": 6,
                "cache_heads": 3,
                "size": 48,
                "bits": 4,
                "zeros": "packed",
                "bias": True,
                "inner": 200,
            },
            2,
            2,
        ),
        (
            {"heads": 6, "bits": 8, "block": 64, "zeros": "packed", "inner": 300, "joined": False},
            3,
            3,
        ),
        ({"cache_heads": 1, "joined": False, "switch": 128}, 2, 2),
        ({"operator": "MultiHeadAttention", "cache_heads": 4}, 3, 3),
        ({"floats": np.float16, "bits": 4}, 2, 2),
        ({"floats": np.float16}, 2, 2),
        (None, 2, 4),
    ],
    ids=str,
)
def test_a_group_gives_the_models_tokens(path, variant, size, ranks):
    model = FusedDecoder(**variant or {})
    oracle = Decoder(model.save(path) if variant else decoder(path), head_size=model.size)
    with Server(path, "--tensor-parallel", size, "--cache-type", "fp32", ranks=ranks) as server:
        rounding = 0.05 if model.floats == np.float16 else 1e-3
        assert_all_greedy(server, oracle, prompts(6, longest=150), 25, rounding)
        assert_within_estimates(server)
        assert metric(server, "stagepipe_rank_group_wait_seconds_total") > 0


def test_a_member_holds_only_its_share(path):
    FusedDecoder(
        layers=6, heads=12, cache_heads=6, size=64, inner=4096, vocabulary=16384, bits=4, tied=True
    ).save(path)
    (whole,) = plan_of(path)["stages"]
    with Server(path, "--tensor-parallel", 3, ranks=3) as group, Server(path, ranks=1) as alone:
        stages = group.get("/api/v1/plan")["stages"]
        assert [stage["member"] for stage in stages] == [0, 1, 2]
        for stage in stages:
            assert stage["weight_bytes"] < 0.35 * whole["weight_bytes"]
            assert stage["state_bytes"] == whole["state_bytes"] / 3
        saved = alone.ranks()[0]["peak_rss_bytes"] - max(r["peak_rss_bytes"] for r in group.ranks())
        assert saved > 0.5 * whole["weight_bytes"]
        assert_within_estimates(group)


def test_groups_repeat_their_own_tokens(path, plain):
    """Whatever the company, the stages, the replicas and the draft; and after a loss."""
    FusedDecoder(bits=4, accuracy_level=4).save(path)
    bodies = [
        {"input_ids": prompt, "max_tokens": 50, "temperature": i % 2, "seed": i}
        for i, prompt in enumerate(prompts(6, longest=200))
    ]

    def answers(server, clients, victim=None):
        def answer(body):
            tokens = []
            for event in events(server.address, GENERATE + "_stream", body):
                tokens += event["output_ids"]
                if victim and body is bodies[0] and len(tokens) == 3:
                    os.kill(victim, signal.SIGKILL)
            return tokens

        return concurrently(answer, bodies, clients)

    with Server(path, *GROUP, ranks=2, plain=plain) as server:
        alone = answers(server, 1)
    options = ["--replicas", 2] if plain else ["--draft", path]
    with Server(path, *GROUP, *options, ranks=4, plain=plain) as server:
        assert answers(server, 6) == alone
        assert answers(server, 1, None if plain else server.ranks()[3]["pid"]) == alone
        assert server.get("/api/v1/status")["restarts"] == (0 if plain else 1)


def test_a_fault_on_one_member_fails_only_its_request(path):
    """Token 96 is in the second member's part of the table, and overflows its cache."""
    model = onnx.load(decoder(path))
    for weight in model.graph.initializer:
        array = onnx.numpy_helper.to_array(weight).copy()
        if weight.name == "word_table":
            array[:, 0], array[96, 0] = 0, 1e4
        if weight.name == "w_value0":
            array[0, -1] = 2e4
        weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
    onnx.save(model, path)
    with Server(path, *GROUP, "--cache-type", "fp16", ranks=4) as server:
        before = tokens_of(server, [1, 2, 3], 1)
        for _ in range(3):
            status, reply = call(server, "POST", GENERATE, {"input_ids": [1, 96], "max_tokens": 1})
            assert (status, "rank 1" in reply["error"], "16-bit cache" in reply["error"]) == (
                400,
                True,
                True,
            )
            assert tokens_of(server, [1, 2, 3], 1) == before
        assert server.get("/api/v1/status")["restarts"] == 0


def test_a_member_that_stands_still_holds_nobody_for_ever(path):
    FusedDecoder().save(path)
    with Server(path, *GROUP, "--step-timeout", 0.5, "--heartbeat-timeout", 60, ranks=2) as server:
        before = tokens_of(server, [1, 2, 3], 9)
        with stopped(server.ranks()[1]["pid"]):
            status, reply = call(server, "POST", GENERATE, {"input_ids": [4, 5]})
        assert (status, "--step-timeout" in reply["error"]) == (504, True)
        assert tokens_of(server, [1, 2, 3], 9) == before

    with Server(path, *GROUP, "--heartbeat-timeout", 1, ranks=2) as server:
        os.kill(server.ranks()[1]["pid"], signal.SIGSTOP)
        asked = send(server, "POST", GENERATE, {"input_ids": [1, 2, 3], "max_tokens": 9})
        eventually(lambda: server.get("/api/v1/status")["restarts"] == 1)
        assert receive(asked)[1]["output_ids"] == before


def test_plan_says_whether_groups_or_stages_are_faster(path, tmp_path):
    FusedDecoder(heads=16, cache_heads=16, size=64, inner=4096, bits=4).save(path)
    cluster = tmp_path / "cluster.toml"
    for latency, faster in [("10 us", "groups"), ("2MS", "stages")]:
        cluster.write_text(
            f'[[rank]]\ncount = 2\nthreads = 1\nlink = "10Gbit"\nlatency = "{latency}"'
        )
        for options in ([], GROUP):
            printed = stagepipe("plan", path, "--cluster", cluster, *options).stdout
            assert f"{faster} are faster" in printed
    cluster.write_text("[[rank]]\nlatency = 5")
    assert "50us" in the_error(stagepipe("plan", path, "--cluster", cluster, status=2))


def test_a_saved_plan_keeps_its_groups(path, tmp_path):
    FusedDecoder().save(path)
    saved = tmp_path / "plan.json"
    stagepipe("plan", path, *GROUP, "-o", saved, ranks=4)
    first, again = (
        [(stage["member"], stage["last_node"], stage["weight_bytes"]) for stage in plan["stages"]]
        for plan in (json.loads(saved.read_text()), plan_of(path, "--plan", saved))
    )
    assert first == again
    stagepipe("run", path, "--plan", saved, "--random", 2, "--verify")
    assert "settled" in the_error(
        stagepipe("plan", path, "--plan", saved, "--tensor-parallel", 4, status=2)
    )
    assert "standard models" in the_error(
        stagepipe("split", path, "--plan", saved, "-o", tmp_path / "b", status=2)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--tensor-parallel 2 --ranks 3", "a multiple of 2 ranks"),
        ("--tensor-parallel 5 --ranks 5", "only 4 heads"),
        ("--tensor-parallel 2 --ranks 2 --memory 0,1GiB", "none can only relay"),
        ("--tensor-parallel 2 --ranks 2 --decoding plain", "runs plain"),
    ],
)
def test_what_makes_no_group_is_refused(path, options, words):
    FusedDecoder().save(path)
    assert words in the_error(stagepipe("plan", path, *options.split(), status=2))
