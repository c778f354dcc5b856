"""Decoders: `generate` and `generate_stream`."""

import collections
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from decoders import decoder, prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import GENERATE, assert_all_greedy, assert_greedy, generate, metric, tokens_of
from harness import (
    TEST_OPS,
    assert_same,
    call,
    concurrently,
    eventually,
    infer,
    infer_or_error,
    receive,
    send,
    stagepipe,
    unsplit,
)
from server import Server, bench
from streams import events, streamed_tokens

PLAIN = ["--decoding", "plain"]
QUANTISED = FusedDecoder(bits=4, accuracy_level=4, tied=True)


def largest_batch(server):
    entries = server.get("/v2/models/m/stats")["model_stats"][0]["batch_stats"]
    return max(entry["batch_size"] for entry in entries)


def assert_no_state(server):
    assert metric(server, "stagepipe_cache_used_tokens") == 0
    eventually(lambda: all(rank["sequences"] == 0 for rank in server.ranks()))


@pytest.mark.parametrize(
    ("variant", "ranks", "options"),
    [
        ({}, None, []),
        ({}, 2, ["--max-sequences", 5, "--calibrate"]),
        ({}, 4, ["--replicas", 2]),
        ({"merged": True, "lowest": -np.inf}, 3, []),
        ({"position_ids": False, "length_from_last": True}, 2, []),
        ({"position_ids": False, "length_from_last": True}, 4, PLAIN),
        ({"merged": True}, 4, [*PLAIN, "--replicas", 2]),
    ],
)
def test_concurrent_prompts_get_the_plain_loops_tokens(path, variant, ranks, options):
    oracle = Decoder(decoder(path, **variant))
    is_packed = "plain" not in options
    with Server(
        path, *options, ranks=ranks, environment={"XDG_CACHE_HOME": str(path.parent)}
    ) as server:
        plan = server.get("/api/v1/plan")
        assert plan["decoding"] == ("packed" if is_packed else "plain"), plan["decoding_reason"]
        assert all(stage["node_count"] > 0 for stage in plan["stages"])
        assert_all_greedy(server, oracle, prompts(16, longest=200), 40)
        assert_no_state(server)
        assert (largest_batch(server) > 1) == is_packed


def test_a_quantised_model_gives_the_same_tokens_whatever_the_company(path):
    QUANTISED.save(path)
    jobs = [
        (prompt, {"temperature": 1.5, "top_p": 0.9, "seed": i} if i % 2 else {})
        for i, prompt in enumerate(prompts(16, longest=150))
    ]

    def answers(server, clients):
        return concurrently(lambda job: tokens_of(server, job[0], 60, **job[1]), jobs, clients)

    with Server(path, "--threads", 1, "--no-prefix-cache") as server:
        alone = answers(server, 1)
    for ranks, threads in [(1, 2), (2, 1), (3, 2), (4, 1)]:
        with Server(path, "--threads", threads, ranks=ranks) as server:
            assert answers(server, 16) == alone
            assert answers(server, 16) == alone
            assert metric(server, "stagepipe_prefix_hit_tokens_total") > 1000
    with Server(path, "--cache-tokens", 256, ranks=2) as server:
        assert answers(server, 16) == alone
        assert metric(server, "stagepipe_generations_paused_total") > 0


@pytest.mark.parametrize("options", [[], PLAIN], ids=["packed", "plain"])
def test_streams_go_on_unchanged_after_a_rank_is_killed(path, options):
    QUANTISED.save(path)
    bodies = [
        {"input_ids": prompt, "max_tokens": 500, "temperature": i % 2, "seed": i}
        for i, prompt in enumerate(prompts(6))
    ]
    with Server(path, *options, ranks=3) as server:
        expected = concurrently(lambda body: call(server, "POST", GENERATE, body)[1], bodies, 6)
        victim = server.ranks()[1]["pid"]
        before = metric(server, "stagepipe_generated_tokens_total")
        with ThreadPoolExecutor(6) as pool:
            streams = [events(server.address, GENERATE + "_stream", body) for body in bodies]
            firsts = list(pool.map(next, streams))
            os.kill(victim, signal.SIGSTOP)
            assert metric(server, "stagepipe_generated_tokens_total") < before + 6 * 500
            os.kill(victim, signal.SIGKILL)
            rests = list(pool.map(list, streams))
        for first, rest, reply in zip(firsts, rests, expected, strict=True):
            assert [event["output_ids"][0] for event in [first, *rest]] == reply["output_ids"]
        assert server.get("/api/v1/status")["restarts"] == 1


def test_waiting_generations_are_counted_and_keep_their_deadlines(path):
    with Server(decoder(path), ranks=2) as server:
        last = server.ranks()[1]["pid"]
        os.kill(last, signal.SIGSTOP)
        body = {"input_ids": [1], "max_tokens": 5}
        waiting = [send(server, "POST", GENERATE, body) for _ in range(40)]
        eventually(lambda: metric(server, "nv_inference_pending_request_count") == 24)
        assert metric(server, "stagepipe_generations_waiting") == 24
        assert metric(server, "stagepipe_generations_running") == 16
        for hurry in ({"timeout": 1000}, {"parameters": {"timeout": 1000, "priority": 1}}):
            status, reply = call(server, "POST", GENERATE, body | hurry)
            assert (status, "timeout passed" in reply["error"]) == (503, True)
        urgent = send(
            server, "POST", GENERATE, {"input_ids": [2] * 7, "max_tokens": 1, "priority": 1}
        )
        eventually(lambda: metric(server, "stagepipe_generations_waiting") == 25)
        os.kill(last, signal.SIGCONT)
        assert [receive(each)[0] for each in [urgent, *waiting]] == [200] * 41
        assert metric(server, "stagepipe_first_token_seconds_count") == 41
        assert metric(server, "nv_inference_queue_duration_us") > 0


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

        logits = oracle.run([5])[0][-1]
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


def test_neither_caches_nor_logits_travel(path):
    decoder(path, vocabulary=5000)
    with Server(path, ranks=2) as server:
        assert server.get("/api/v1/plan")["stages"][-1]["send_bytes"] == 16 * 8  # A token a row.
        before = sum(rank["sent_bytes"] for rank in server.ranks())
        generate(server, [1], 100)
        sent = sum(rank["sent_bytes"] for rank in server.ranks()) - before
        assert sent / 100 < 2 * 32 * 4 + 400  # The hidden state, the block table and the headers.


def test_whole_caches_go_in_and_out_only_of_a_plain_decoder(path):
    oracle = Decoder(decoder(path))
    inputs = oracle.inputs([3, 4, 5], oracle.run([1, 2])[1])
    with Server(path, *PLAIN, ranks=2) as server:
        assert_same(infer(server, inputs), unsplit(path)(inputs))
    with Server(path) as server:
        assert [each["name"] for each in server.get("/v2/models/m")["inputs"]] == list(inputs)
        assert "--decoding plain" in str(infer_or_error(server, inputs))


@pytest.mark.parametrize("options", [[], PLAIN], ids=["packed", "plain"])
def test_logits_of_nan_fail_their_own_generation(path, options):
    oracle = Decoder(decoder(path))
    model = onnx.load(path)
    model.graph.node[-1].output[0] = "clean"
    table = np.zeros((97, 97), np.float32)
    table[7, 50] = np.nan
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    model.graph.node.append(onnx.helper.make_node("Gather", ["table", "input_ids"], ["spoilt"]))
    model.graph.node.append(onnx.helper.make_node("Add", ["clean", "spoilt"], ["logits"]))
    onnx.save(model, path)
    with Server(path, *options, ranks=2) as server:
        bodies = [{"input_ids": [7, token], "max_tokens": 1} for token in range(4, 12)]
        replies = concurrently(lambda body: call(server, "POST", GENERATE, body), bodies, 8)
    for body, (status, reply) in zip(bodies, replies, strict=True):
        if body["input_ids"] == [7, 7]:
            assert (status, "NaN" in reply["error"]) == (400, True)
        else:
            assert_greedy(oracle, body["input_ids"], reply["output_ids"], 1)


def test_a_value_past_a_16_bit_cache_names_the_option_and_spares_the_others(path):
    model = onnx.load(decoder(path))
    weights = {weight.name: weight for weight in model.graph.initializer}
    loud = onnx.numpy_helper.to_array(weights["word_table"]).copy()
    loud[7] *= 1e6
    weights["word_table"].CopyFrom(onnx.numpy_helper.from_array(loud, "word_table"))
    next(node for node in model.graph.node if node.name == "flat_value0").input[0] = "embedded"
    onnx.save(model, path)
    oracle = Decoder(path)
    bodies = [{"input_ids": [token] * 20, "max_tokens": 1} for token in range(16)]
    with Server(path, "--cache-type", "fp16", ranks=2) as server:
        replies = concurrently(lambda body: call(server, "POST", GENERATE, body), bodies, 16)
    assert [status for status, _ in replies] == [400 if token == 7 else 200 for token in range(16)]
    assert "--cache-type fp32" in replies[7][1]["error"]
    with Server(path) as server:
        assert_greedy(oracle, [7] * 20, streamed_tokens(server.address, [7] * 20, 5), 5)


@pytest.mark.parametrize("options", [[], PLAIN], ids=["packed", "plain"])
def test_run_checks_generation(path, tmp_path, options):
    oracle = Decoder(FusedDecoder().save(path), head_size=16)
    arguments = ["--random", 2, "--verify", "-o", tmp_path / "out", *options]
    assert "2 of 2 match" in stagepipe("run", path, *arguments, ranks=2).stdout
    saved = np.load(tmp_path / "out" / "random_1.npz")
    assert_greedy(oracle, saved["input_ids"].tolist(), saved["output_ids"].tolist(), 16)


def test_run_finds_wrong_tokens(path):
    model = onnx.load(decoder(path))
    next(node for node in model.graph.node if node.name == "bent1").op_type = "Softsign"
    onnx.save(model, path)
    result = stagepipe("run", path, "--random", 2, "--verify", "--op-library", TEST_OPS, status=1)
    assert "and the unsplit model's is" in result.stderr


def test_bench_generates(path):
    options = ["--prompt-tokens", 20, "--new-tokens", 5, "--seconds", 0.05, "--streams", "1,4"]
    runs = bench(QUANTISED.save(path), "1,2", *options)
    assert [(run["streams"], run["ranks"]) for run in runs] == [(1, 1), (1, 2), (4, 1), (4, 2)]
    for run in runs:
        assert 0 < run["first_token_p50_seconds"] <= run["first_token_p99_seconds"]
        rates = (run[f"{kind}_tokens_per_second"] for kind in ("prompt", "new"))
        assert min(*rates, run["token_gap_p99_seconds"]) > 0
    too_long = stagepipe("bench", path, "--prompt-tokens", 1024, "--ranks", 1, status=2)
    assert "past a context of 1024" in too_long.stderr


def test_a_model_that_is_no_decoder_says_so(perceptron):
    with Server(perceptron) as server:
        status, reply = call(server, "POST", GENERATE, {"input_ids": [1]})
    assert (status, "not a decoder" in reply["error"]) == (400, True)


@pytest.mark.parametrize("rows", [1, 4])
def test_a_prompt_gets_in_while_microbatches_are_full_of_new_tokens(path, rows):
    with Server(decoder(path), "--max-batch", rows) as server:
        long = {"input_ids": [1], "max_tokens": 1000}
        streams = [send(server, "POST", GENERATE + "_stream", long) for _ in range(3 * rows)]
        replies = [each.getresponse() for each in streams]
        assert [reply.status for reply in replies] == [200] * len(streams)
        assert metric(server, "stagepipe_generations_running") > rows
