"""Microbatching, replicas, measured plans, traces and `bench`."""

import json
import os
import xml.etree.ElementTree as xml
from itertools import pairwise

import numpy as np
import pytest

import graphs
from graphs import build, floats
from harness import (
    TEST_OPS,
    assert_same,
    concurrently,
    infer,
    infer_or_error,
    stagepipe,
    the_error,
    unsplit,
)
from server import Server


def batch_sizes(server):
    stats = server.get("/v2/models/m/stats")["model_stats"][0]
    return {entry["batch_size"] for entry in stats["batch_stats"]}


@pytest.fixture
def lookup(path):
    """Rows of any length, of which a bad one fails in Gather. It is slow enough for a queue."""
    return build(
        path,
        """g (int64[rows, n] ids, string[rows] tag) => (float[rows, n, 8] y, string[rows] same) {
            found = Gather(table, ids)
            slow = local.Sleep <seconds = 0.005> (found)
            y = Tanh(slow)
            same = Identity(tag)
        }""",
        {"table": floats(50, 8)},
    )


def test_merged_and_cut_requests_get_their_own_rows_and_a_bad_one_fails_alone(lookup, plain):
    def request(seed):
        random = np.random.default_rng(seed)
        ids = random.integers(50, size=(random.choice([0, 1, 1, 1, 2, 3, 30]), 2 + seed % 2))
        if seed % 9 == 0:
            ids[-1:] = 99
        return {"ids": ids, "tag": np.array([f"{seed}.{'x' * i}" for i in range(len(ids))], object)}

    with Server(lookup, "--op-library", TEST_OPS, "--max-batch", 8, ranks=2, plain=plain) as server:
        answers = concurrently(lambda seed: infer_or_error(server, request(seed)), range(120), 32)
        assert 1 < max(batch_sizes(server)) <= 8
        stats = server.get("/v2/models/m/stats")["model_stats"][0]
        assert stats["execution_count"] < stats["inference_count"]
        config = server.get("/v2/models/m/config")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [-1])
    for seed, answer in enumerate(answers):
        ids, tag = request(seed).values()
        if 99 in ids:
            assert "node 'found' (Gather) failed" in answer.message()
        else:
            assert_same(answer, {"y": np.tanh(floats(50, 8)[ids]), "same": tag})


def test_countless_empty_rows_are_not_cut_up(path):
    build(path, "g (float[rows, n] x) => (float[rows, n] y) { y = Neg(x) }")
    with Server(path, "--max-batch", 2) as server:
        assert infer(server, {"x": np.empty((10**12, 0), np.float32)})["y"].shape == (10**12, 0)


def test_one_large_request_is_cut_into_microbatches(perceptron):
    inputs = {"x": floats(64, 64)}
    with Server(perceptron, "--max-batch", 64, ranks=2) as server:
        assert_same(infer(server, inputs), unsplit(perceptron)(inputs))
        assert max(batch_sizes(server)) == 16


@pytest.mark.parametrize(
    ("signature", "nodes", "words"),
    [
        ("float[1, 4] x", "y = Neg(x)", "no open first axis"),
        ("float[n, 4] x", "y = Transpose(x)", "first axis of output 'y'"),
        ("float[n, 4] x", "top = ReduceMax(x)\n y = Div(x, top)", "node 'top' (ReduceMax)"),
        ("float[n, 4] x", "y = Softmax <axis = 0> (x)", "rows affect each other"),
        (
            "float[n, 4] x",
            "q, s, z = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, s, z)",
            "quantises dynamically",
        ),
    ],
)
def test_max_batch_is_refused_where_it_would_change_an_answer(path, signature, nodes, words):
    build(path, f"g ({signature}) => (float[?, ?] y) {{ {nodes} }}")
    result = stagepipe("serve", path, "--listen", ":0", "--max-batch", 4, status=2)
    assert words in the_error(result)


def test_a_plan_for_microbatches_predicts_rows(perceptron):
    assert "requests a second" in stagepipe("plan", perceptron).stdout
    assert "rows a second" in stagepipe("plan", perceptron, "--max-batch", 4).stdout


def test_replicas_of_unequal_depth_all_work(perceptron, plain):
    oracle = unsplit(perceptron)
    with Server(perceptron, "--replicas", 2, ranks=3, plain=plain) as server:
        assert [stage["replica"] for stage in server.get("/api/v1/plan")["stages"]] == [0, 0, 1]
        requests = [{"x": floats(1 + 40 * n, 64, seed=n)} for n in range(60)]
        answers = concurrently(lambda inputs: infer(server, inputs), requests, 16)
        assert all(rank["microbatches"] > 0 for rank in server.ranks())
    for inputs, answer in zip(requests, answers, strict=True):
        assert_same(answer, oracle(inputs))


def test_automatic_replicas_fit_and_more_ranks_are_never_slower(path, tmp_path):
    graphs.perceptron(path, layers=6, width=1500)
    options = ["--memory", "110MiB", "--threads", 1, "--replicas", "auto", "--json"]
    plans = [json.loads(stagepipe("plan", path, *options, ranks=n).stdout) for n in range(2, 9)]
    rates = [plan["requests_per_second"] for plan in plans]
    assert rates == sorted(rates)
    assert [stage["replica"] for stage in plans[2]["stages"]] == [0, 0, 1, 1]
    (tmp_path / "plan.json").write_text(json.dumps(plans[2]))
    stagepipe("run", path, "--plan", tmp_path / "plan.json", "--random", 12, "--verify")
    assert "needs that many ranks" in the_error(
        stagepipe("plan", path, "--replicas", 3, ranks=2, status=2)
    )


def test_a_rank_that_holds_nothing_feeds_the_replicas(perceptron):
    options = ["--memory", "0,1g,1g", "--replicas", "auto", "--random", 30, "--verify"]
    stagepipe("run", perceptron, *options, ranks=3)


def test_calibration_gives_a_slow_rank_less_and_is_cached(path, tmp_path):
    names = ["x", *(f"v{i}" for i in range(11)), "y"]
    nodes = "\n".join(f"{b} = local.Sleep <seconds = 0.01> ({a})" for a, b in pairwise(names))
    build(path, f"g (float[4] x) => (float[4] y) {{ {nodes} }}")
    environment = {"STAGEPIPE_SLOW_RANK": "1", "XDG_CACHE_HOME": str(tmp_path)}
    for is_cached in (False, True):
        with Server(
            path, "--op-library", TEST_OPS, "--calibrate", ranks=2, environment=environment
        ) as server:
            fast, slow = (stage["node_count"] for stage in server.get("/api/v1/plan")["stages"])
            assert fast > slow
            assert ("earlier calibration" in server.log()) == is_cached


def test_calibration_leaves_out_a_rank_that_only_relays(perceptron, tmp_path):
    options = ("--memory", "0,1GiB,1GiB", "--calibrate")
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    with Server(perceptron, *options, ranks=3, environment=cache) as server:
        assert server.get("/api/v1/plan")["calibrated"]


def test_a_trace_follows_each_microbatch_round_the_ring(perceptron, tmp_path):
    stagepipe("run", perceptron, "--random", 20, "--trace", tmp_path / "t.json", ranks=3)
    slices = [
        e for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if e["ph"] == "X"
    ]
    for microbatch in range(1, 21):
        own = [event for event in slices if event["args"]["correlation_id"] == microbatch]
        way = [(event["args"]["rank"], event["name"]) for event in own]
        assert way == [(-1, "queue"), (-1, "transfer")] + [
            (rank, name) for rank in range(3) for name in ("queue", "compute", "transfer")
        ]
        for one, following in pairwise(own):
            assert one["dur"] >= 0
            assert one["ts"] + one["dur"] == pytest.approx(following["ts"], abs=0.01)
    with Server(perceptron) as server:
        for _ in range(3):
            infer(server, {"x": floats(1, 64)})
        events = server.get("/api/v1/trace?last=2")["traceEvents"]
    assert {e["args"]["correlation_id"] for e in events if e["ph"] == "X"} == {2, 3}


def test_bench_sweeps_rank_counts(perceptron, tmp_path):
    one_core = {min(os.sched_getaffinity(0))}
    result = stagepipe(
        "bench",
        perceptron,
        "--ranks",
        "2,1",
        "--seconds",
        0.2,
        "--json",
        "--svg",
        tmp_path / "p.svg",
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    one, two = json.loads(result.stdout)["runs"]
    assert (one["ranks"], one["speedup"], one["shares_cores"], two["shares_cores"]) == (
        1,
        1,
        False,
        True,
    )
    assert two["efficiency"] == pytest.approx(two["items_per_second"] / one["items_per_second"] / 2)
    assert 0 < two["latency_p50_seconds"] <= two["latency_p99_seconds"]
    assert (len(two["repeat_items_per_second"]), len(two["busy_shares"])) == (5, 2)
    assert two["peak_rss_bytes"] == max(two["rank_peak_rss_bytes"])
    assert "2 ranks share cores" in result.stderr
    assert len(xml.parse(tmp_path / "p.svg").findall("{*}circle")) == 2


def test_bench_passes_over_rank_counts_that_do_not_fit(path):
    graphs.perceptron(path, layers=24, width=1024)
    options = ("--ranks", "1,2", "--memory", "150MiB", "--seconds", 0.2, "--json")
    result = json.loads(stagepipe("bench", path, *options).stdout)
    assert ([run["ranks"] for run in result["runs"]], result["ranks_that_do_not_fit"]) == ([2], [1])
