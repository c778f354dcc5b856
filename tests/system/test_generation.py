"""Decoders: `generate` and `generate_stream`."""

import collections
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from decoders import decoder, prompts
from decoding import Decoder
from harness import (
    assert_same,
    call,
    concurrently,
    eventually,
    infer,
    receive,
    send,
    stagepipe,
    the_error,
    unsplit,
)
from server import ROOT, Server
from streams import events, streamed_tokens
from zoo import exported

GENERATE = "/v2/models/m/generate"


def generate(server, prompt, count, **options):
    status, reply = call(
        server, "POST", GENERATE, {"input_ids": prompt, "max_tokens": count} | options
    )
    assert status == 200, reply
    return reply


def assert_greedy(oracle, prompt, tokens, count):
    """Where they part from the plain loop's, they must be a tie within rounding."""
    assert len(tokens) == count
    if tokens != oracle.generate(prompt, count):
        assert max(oracle.shortfalls(prompt, tokens)) < 1e-4


def batch_counts(server):
    entries = server.get("/v2/models/m/stats")["model_stats"][0]["batch_stats"]
    return collections.Counter(
        {entry["batch_size"]: entry["compute_infer"]["count"] for entry in entries}
    )


def largest_batch(server):
    return max(batch_counts(server))


def assert_no_state(server):
    eventually(
        lambda: all(rank["state_bytes"] == rank["sequences"] == 0 for rank in server.ranks())
    )


@pytest.mark.parametrize(
    ("variant", "ranks", "options"),
    [
        ({}, None, []),
        ({}, 2, ["--max-sequences", 5]),
        ({}, 4, ["--replicas", 2]),
        ({"length_from_last": True}, 4, []),
        ({"merged": True}, 3, []),
        ({"position_ids": False}, 2, []),
    ],
)
def test_concurrent_prompts_get_the_plain_loops_tokens(path, variant, ranks, options):
    oracle = Decoder(decoder(path, **variant))
    batch = prompts(16, longest=200)
    with Server(path, *options, ranks=ranks) as server:
        assert all(stage["node_count"] > 0 for stage in server.get("/api/v1/plan")["stages"])
        answers = concurrently(
            lambda prompt: streamed_tokens(server.address, prompt, 20 + len(prompt) % 50), batch, 16
        )
        assert_no_state(server)
        assert ("padding changes" in server.log()) == ("position_ids" in variant)
        assert largest_batch(server) > 1 or "position_ids" in variant
    for prompt, tokens in zip(batch, answers, strict=True):
        assert_greedy(oracle, prompt, tokens, 20 + len(prompt) % 50)


@pytest.mark.parametrize(("lowest", "shares"), [(-3e38, True), (-np.inf, False)])
def test_short_prompts_share_a_microbatch_unless_padding_gives_nan(path, lowest, shares):
    oracle = Decoder(decoder(path, lowest=lowest))
    batch = prompts(16, longest=12)
    with Server(path, ranks=2) as server:
        before = batch_counts(server)
        last = server.ranks()[1]["pid"]
        os.kill(last, signal.SIGSTOP)
        bodies = [{"input_ids": prompt, "max_tokens": 1} for prompt in batch]
        waiting = [send(server, "POST", GENERATE, body) for body in bodies]
        server.get("/v2")
        os.kill(last, signal.SIGCONT)
        firsts = [receive(each)[1]["output_ids"] for each in waiting]
        assert (max(batch_counts(server) - before) > 1) == shares
        answers = concurrently(lambda prompt: generate(server, prompt, 9)["output_ids"], batch, 16)
    for prompt, first, tokens in zip(batch, firsts, answers, strict=True):
        assert_greedy(oracle, prompt, first, 1)
        assert_greedy(oracle, prompt, tokens, 9)


def test_streams_go_on_after_a_rank_is_killed(path):
    oracle = Decoder(decoder(path))
    batch = prompts(6)
    with Server(path, ranks=3) as server, ThreadPoolExecutor(7) as pool:
        sampled = {"temperature": 1.5, "seed": 3}
        expected = generate(server, [1], 600, **sampled)
        assert_no_state(server)
        streams = [pool.submit(streamed_tokens, server.address, prompt, 600) for prompt in batch]
        again = pool.submit(generate, server, [1], 600, **sampled)
        eventually(lambda: server.ranks()[1]["sequences"] > 1)
        os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
        for prompt, stream in zip(batch, streams, strict=True):
            assert_greedy(oracle, prompt, stream.result(), 600)
        assert again.result()["output_ids"][:50] == expected["output_ids"][:50]
        assert server.get("/api/v1/status")["restarts"] == 1


def test_sampling_stopping_and_refusals(path, plain):
    oracle = Decoder(decoder(path, max_positions=50))
    greedy = oracle.generate([5, 6], 10)
    with Server(path, ranks=2, plain=plain) as server:
        assert generate(server, [[5, 6]], 10) == {"output_ids": greedy, "finish_reason": "length"}
        stopped = generate(server, [5, 6], 10, stop_token_ids=[greedy[3]])
        assert stopped == {
            "output_ids": greedy[: greedy.index(greedy[3]) + 1],
            "finish_reason": "stop",
        }
        assert len(generate(server, [1] * 45, 99)["output_ids"]) == 5
        for narrow in ({"top_k": 1}, {"top_p": 0}):
            assert generate(server, [5, 6], 10, temperature=9, **narrow)["output_ids"] == greedy
        one, same, other = (
            generate(server, [5], 30, temperature=5, seed=seed) for seed in (1, 1, 2)
        )
        assert one == same != other

        logits = next(oracle.steps([[5]]))[0]
        best = np.argsort(-logits)[:3]
        draws = [
            generate(server, [5], 1, temperature=2, top_k=3, seed=seed)["output_ids"][0]
            for seed in range(400)
        ]
        weights = np.exp(logits[best] / 2)
        assert set(draws) <= set(best)
        np.testing.assert_allclose(
            [collections.Counter(draws)[token] / 400 for token in best],
            weights / weights.sum(),
            atol=0.08,
        )

        for request, words in [
            ({}, "at least one token"),
            ({"input_ids": [1] * 50}, "context of 50"),
            ({"input_ids": [1, 97]}, "input_ids[1] is 97"),
            ({"input_ids": "hello"}, "array of token numbers"),
            ({"input_ids": [1], "top_p": 2}, "top_p must be"),
            ({"input_ids": [1], "max_new_tokens": 2}, "'max_new_tokens' is unknown"),
        ]:
            for route in (GENERATE, GENERATE + "_stream"):
                status, reply = call(server, "POST", route, request)
                assert (status, words in reply["error"]) == (400, True), reply


def test_a_client_that_leaves_frees_its_place(path):
    decoder(path, max_positions=20_000)
    with Server(path, "--max-sequences", 1, "--max-context", 20_000, ranks=2) as server:
        stream = events(
            server.address, GENERATE + "_stream", {"input_ids": [1], "max_tokens": 19_000}
        )
        next(stream)
        stream.close()
        generate(server, [2], 3)
        assert_no_state(server)
        assert (
            server.get("/v2/models/m/stats")["model_stats"][0]["inference_stats"]["fail"]["count"]
            == 1
        )


def test_neither_caches_nor_logits_travel_and_infer_still_takes_a_past(path):
    decoder(path, vocabulary=5000)
    with Server(path, ranks=2) as server:
        assert server.get("/api/v1/plan")["stages"][-1]["send_bytes"] == 8 * 8  # A token a row.
        before = sum(rank["sent_bytes"] for rank in server.ranks())
        generate(server, [1], 100)
        sent = sum(rank["sent_bytes"] for rank in server.ranks()) - before
        assert sent / 100 < 2 * 32 * 4 + 50 * 8 + 300  # The hidden state, the mask and the headers.
        inputs = {
            "input_ids": np.array([[3]]),
            "attention_mask": np.ones((1, 3), np.int64),
            "position_ids": np.array([[2]]),
        }
        for each in server.get("/v2/models/m")["inputs"][3:]:
            inputs[each["name"]] = np.ones((1, each["shape"][1], 2, each["shape"][3]), np.float32)
        assert_same(infer(server, inputs), unsplit(path)(inputs))


def test_the_plan_counts_the_caches_and_a_bundle_generates(path, tmp_path):
    oracle = Decoder(decoder(path, merged=True))
    result = stagepipe(
        "plan", path, "--memory", "100MiB", "--max-sequences", 500, ranks=2, status=3
    )
    assert "--max-sequences and --max-context lower that" in the_error(result)
    assert "only 1024 positions" in the_error(
        stagepipe("plan", path, "--max-context", 2000, status=2)
    )
    stagepipe("split", path, "-o", tmp_path / "bundle", ranks=2)
    with Server(tmp_path / "bundle") as server:
        assert_greedy(oracle, [4, 2], generate(server, [4, 2], 9)["output_ids"], 9)


def test_the_plan_predicts_tokens(path):
    decoder(path)
    assert "tokens a second" in stagepipe("plan", path).stdout
    plan = json.loads(stagepipe("plan", path, "--max-batch", 4, "--json").stdout)
    seconds = max(plan["stages"][0][key] for key in ("estimated_seconds", "send_seconds"))
    assert plan["requests_per_second"] == pytest.approx(4 / seconds)
    plan = json.loads(stagepipe("plan", path, "--max-sequences", 8, "--json", ranks=4).stdout)
    assert plan["requests_per_second"] == pytest.approx(8 / plan["latency_seconds"])


def test_a_bundle_remembers_its_limits_on_sequences(path, tmp_path):
    decoder(path)
    limits = ("--max-sequences", 2, "--max-context", 40, "--max-batch", 2)
    stagepipe("split", path, *limits, "-o", tmp_path / "bundle", ranks=2)
    with Server(tmp_path / "bundle") as server:
        plan = server.get("/api/v1/plan")
        assert (plan["max_sequences"], plan["max_context"]) == (2, 40)
        assert len(generate(server, [4, 2], 99)["output_ids"]) == 38
    result = stagepipe("plan", tmp_path / "bundle", "--max-sequences", 0, "--json")
    assert json.loads(result.stdout)["max_batch"] == 0


def edited(path, change):
    model = onnx.load(decoder(path))
    change(model.graph)
    onnx.save(model, path)
    return path


def test_a_decoder_whose_rows_interact_runs_one_whole_prompt_at_a_time(path):
    def shift_by_the_last_position(graph):
        for node in graph.node:
            node.input[:] = ["shifted" if name == "position_ids" else name for name in node.input]
        graph.node.insert(0, onnx.helper.make_node("ReduceMax", ["position_ids"], ["last"]))
        graph.node.insert(1, onnx.helper.make_node("Add", ["position_ids", "last"], ["shifted"]))

    oracle = Decoder(edited(path, shift_by_the_last_position))
    batch = prompts(4, longest=150)
    with Server(path, ranks=2) as server:
        answers = concurrently(lambda prompt: streamed_tokens(server.address, prompt, 9), batch, 4)
    assert answers == [oracle.generate(prompt, 9) for prompt in batch]


def test_an_export_without_a_causal_mask_gets_its_prompt_token_by_token(path):
    def see_all_new_tokens(graph):
        next(node for node in graph.node if node.name == "causal").input[1] = "end"

    oracle = Decoder(decoder(path))
    batch = prompts(4)
    with Server(edited(path, see_all_new_tokens), ranks=2) as server:
        answers = concurrently(lambda prompt: streamed_tokens(server.address, prompt, 9), batch, 4)
        assert "one token at a time" in server.log()
    for prompt, tokens in zip(batch, answers, strict=True):
        assert_greedy(oracle, prompt, tokens, 9)


def test_a_decoder_that_fails_from_an_empty_cache_says_so(path):
    def divide_by_the_position(graph):
        next(node for node in graph.node if node.name == "words").input[1] = "divided"
        graph.node.insert(
            0, onnx.helper.make_node("Div", ["input_ids", "position_ids"], ["divided"])
        )

    with Server(edited(path, divide_by_the_position)) as server:
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1]})
    assert (status, "fails from an empty cache" in reply["error"]) == (400, True)


def test_half_precision_logits(path):
    def narrow(graph):
        graph.node[-1].output[0] = "wide"
        half = onnx.TensorProto.FLOAT16
        graph.node.append(onnx.helper.make_node("Cast", ["wide"], ["logits"], to=half))
        graph.output[0].type.tensor_type.elem_type = half

    oracle = Decoder(edited(path, narrow))
    with Server(path, ranks=2) as server:
        assert_greedy(oracle, [4, 2], generate(server, [4, 2], 9)["output_ids"], 9)


def test_a_cache_that_drops_tokens_is_an_error(path):
    def keep_a_window(graph):
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = ["whole" if name == "present.0.key" else name for name in names]
        for name, number in {"from": -30, "to": 10**6, "along": 2}.items():
            graph.initializer.append(onnx.numpy_helper.from_array(np.array([number]), name))
        graph.node.append(
            onnx.helper.make_node("Slice", ["whole", "from", "to", "along"], ["present.0.key"])
        )

    with Server(edited(path, keep_a_window)) as server:
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1] * 29, "max_tokens": 9})
    assert (status, "keeps 30 of 31 tokens" in reply["error"]) == (400, True)


def test_a_model_that_is_no_decoder_says_so(perceptron):
    with Server(perceptron) as server:
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1]})
    assert (status, "not a decoder" in reply["error"]) == (400, True)


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "rank_counts"),
    [
        ("gpt2-past", [1, 2, 4]),
        ("smollm2", [1, 2, 4]),
        ("gpt2-merged", [2]),
        ("gpt2-past-no-positions", [2]),
    ],
)
def test_pretrained_decoders(name, rank_counts):
    model = exported(name)
    batch = prompts(16, longest=90, vocabulary=20_000)
    oracle = Decoder(model, threads=2)
    expected = [oracle.generate(prompt, 10) for prompt in batch]
    for ranks in rank_counts:
        with (
            Server(model, "--max-context", 128, ranks=ranks) as server,
            ThreadPoolExecutor(16) as pool,
        ):
            streams = [pool.submit(streamed_tokens, server.address, prompt, 10) for prompt in batch]
            if ranks == 2:
                eventually(lambda server=server: server.ranks()[1]["sequences"] > 5)
                os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
            for prompt, stream, tokens in zip(batch, streams, expected, strict=True):
                assert len(stream.result()) == 10
                assert (
                    stream.result() == tokens
                    or max(oracle.shortfalls(prompt, stream.result())) < 1e-3
                )
            for rank in server.ranks():
                assert rank["peak_rss_bytes"] <= rank["estimated_bytes"], rank


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_chat_example():
    with Server(exported("smollm2"), ranks=2) as server:
        chat = [
            sys.executable,
            ROOT / "examples" / "chat.py",
            "--url",
            server.url,
            "--name",
            "m",
            "--temperature",
            "0",
            "--max-tokens",
            "30",
        ]
        chat += ["--tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct"]
        said = subprocess.run(
            chat,
            input="What is the capital of France?\n",
            capture_output=True,
            text=True,
            check=True,
        )
    assert "Paris" in said.stdout
