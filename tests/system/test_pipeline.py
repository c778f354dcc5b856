"""Frames, memory and failures inside a running ring."""

import os
import shutil

import numpy as np
import psutil
import pytest

import graphs
from graphs import build, expand, floats
from harness import (
    INFER,
    assert_same,
    call,
    concurrently,
    cuts,
    eventually,
    infer,
    infer_or_error,
    json_request,
    receive,
    send,
    unsplit,
)
from load import binary_request
from server import Server

MIB = 1 << 20


@pytest.mark.parametrize("ranks", [None, 1, 2, 3, 5])
def test_changing_sizes_from_many_clients_match_the_unsplit_model(perceptron, ranks):
    oracle = unsplit(perceptron)
    sizes = [1, 900, 2, 0, 64, 3000, 1, 65] * 8
    requests = [{"x": floats(rows, 64, seed=seed)} for seed, rows in enumerate(sizes)]
    with Server(perceptron, ranks=ranks) as server:
        for clients in (1, 16):
            answers = concurrently(lambda inputs: infer(server, inputs), requests, clients)
            for inputs, answer in zip(requests, answers, strict=True):
                assert_same(answer, oracle(inputs))
        assert [rank["value_map"]["current_bytes"] for rank in server.ranks()] == [0] * (ranks or 1)


def test_no_buffer_is_reused_before_its_send_ends(expander, plain):
    poison = {"STAGEPIPE_POISON_BUFFERS": "1"}
    with Server(expander, *cuts("big"), ranks=2, plain=plain, environment=poison) as server:
        answers = concurrently(lambda n: infer(server, expand(n, MIB, 20_000)), range(128), 64)
    assert [(answer["low"], answer["high"]) for answer in answers] == [(n, n) for n in range(128)]


def test_growing_frames_before_a_slow_stage_stay_within_the_budget(expander, plain):
    with Server(
        expander, *cuts("big", "same"), "--memory", "112MiB", ranks=3, plain=plain
    ) as server:
        answers = concurrently(lambda n: infer(server, expand(n, 2 * MIB, 10_000)), range(200), 200)
        ranks = server.ranks()
    assert [answer["low"] for answer in answers] == list(range(200))
    assert max(rank["peak_rss_bytes"] for rank in ranks) <= 112 * MIB


@pytest.mark.parametrize("ranks", [1, 2])
def test_large_results_stay_within_the_budget(path, ranks, plain):
    build(
        path, "g (float x, int64[1] size) => (float[n] y) { big = Expand(x, size)\n y = Neg(big) }"
    )

    def check(number):
        inputs = {"x": np.array(number, "f4"), "size": np.array([2 * MIB])}
        return bool((infer(server, inputs)["y"] == -number).all())

    with Server(path, "--memory", "160MiB", ranks=ranks, plain=plain) as server:
        assert all(concurrently(check, range(100), 50))
        assert max(rank["peak_rss_bytes"] for rank in server.ranks()) <= 160 * MIB


@pytest.mark.parametrize(
    ("memory", "words"),
    [("128MiB,1GiB", ["rank 0", "node 'big'"]), ("1GiB,128MiB", ["rank 1", "incoming values"])],
)
def test_a_request_past_the_budget_fails_alone(expander, plain, memory, words):
    requests = [expand(n, 50 * MIB if n % 10 == 3 else 1000) for n in range(40)]
    with Server(expander, *cuts("big"), "--memory", memory, ranks=2, plain=plain) as server:
        answers = concurrently(lambda inputs: infer_or_error(server, inputs), requests, 8)
        assert all(rank["peak_rss_bytes"] <= rank["budget_bytes"] for rank in server.ranks())
    for n, answer in enumerate(answers):
        if n % 10 == 3:
            assert answer.status() == "413"
            assert all(word in answer.message() for word in words)
        else:
            assert answer["high"] == n


def test_requests_that_fit_only_alone_all_succeed(expander):
    with Server(expander, *cuts("big"), "--memory", "1GiB,160MiB", ranks=2) as server:
        answers = concurrently(lambda n: infer(server, expand(n, 11 * MIB, 20_000)), range(12), 12)
        assert server.ranks()[1]["peak_rss_bytes"] <= 160 * MIB
    assert [answer["high"] for answer in answers] == list(range(12))


def test_values_around_the_chunk_size_are_intact(path):
    build(
        path, "g (uint8[n] x) => (uint8[n] y) { a = Identity(x)\n b = Add(a, a)\n y = Sub(b, a) }"
    )
    with Server(path, ranks=3) as server:
        for size in (4 * MIB - 1, 4 * MIB, 4 * MIB + 1):
            x = np.random.default_rng(size).integers(0, 256, size, np.uint8)
            assert_same(infer(server, {"x": x}), {"y": x})


@pytest.mark.full
def test_a_value_past_2_gib_is_intact(path):
    build(
        path,
        """g (uint8[n] x, int64[1] copies, int64[k] at) => (uint8[k] y, int64[1] size) {
            big = Tile(x, copies)
            y = Gather(big, at)
            size = Shape(big)
        }""",
    )
    size = 2**31 + 1
    x = np.array([7, 99, 201], np.uint8)
    at = np.append(np.random.default_rng(0).integers(0, size, 100_000), [0, 2**31 - 1, 2**31])
    with Server(path, *cuts("big"), "--memory", "5GiB", ranks=2) as server:
        answer = infer(server, {"x": x, "copies": np.array([size // 3]), "at": at})
    assert_same(answer, {"y": x[at % 3], "size": np.array([size])})


def test_empty_scalar_string_boolean_and_fp16_values_cross_cuts(path, plain):
    build(
        path,
        """g (float[n] e, int64 s, string[a, b] t, bool[3] f, float16[2] h)
             => (float[n] e2, int64 s2, string[b, a] t2, bool[3] f2, float16[2] h2, int64 s) {
            e1 = Neg(e)
            s1 = Neg(s)
            t1 = Identity(t)
            f1 = Not(f)
            h1 = Add(h, h)
            e2 = Abs(e1)
            s2 = Abs(s1)
            t2 = Transpose(t1)
            f2 = Xor(f1, f)
            h2 = Mul(h1, h)
        }""",
    )
    inputs = {
        "e": np.zeros(0, np.float32),
        "s": np.array(2**62 + 1),
        "t": np.array([["", "größe"], ["x" * 70_000, "a\0b"]], object),
        "f": np.array([True, False, True]),
        "h": np.array([0.1, -3.5], np.float16),
    }
    with Server(path, *cuts("h1", "e2"), ranks=3, plain=plain) as server:
        for request in (inputs, inputs | {"t": np.empty((0, 2), object)}):
            assert_same(infer(server, request), unsplit(path)(request))


def test_a_failure_inside_a_stage_names_node_and_rank_and_spares_its_neighbours(path):
    text = (
        "g (int64[n] i) => (float[n, 8] y) { j = Abs(i)\n rows = Gather(table, j)\n y = Neg(rows) }"
    )
    oracle = unsplit(build(path, text, {"table": floats(100, 8)}))
    requests = [{"i": np.array([n, 500 if n % 4 == 0 else 1])} for n in range(60)]
    with Server(path, ranks=3) as server:
        answers = concurrently(lambda inputs: infer_or_error(server, inputs), requests, 12)
    for n, answer in enumerate(answers):
        if n % 4 == 0:
            assert answer.status() == "400"
            assert answer.message().startswith("rank 1: node 'rows' (Gather) failed: indices")
        else:
            assert_same(answer, oracle(requests[n]))


DIVISIONS = {
    "div": "y = Div(c, b)",
    "mod": "y = Mod(c, b)",
    "function": "y = local.Ratio(c, b)",
    "branch": """go = Constant <value = bool {1}> ()
        y = If(go) <then_branch = t () => (r) { d = Identity(b)\n e = Identity(c)
                                                q = Div(e, d)\n r = Identity(q) },
                    else_branch = f () => (s) { s = Identity(c) }>""",
}
RATIO = '<domain: "local", opset_import: ["" : 14]> Ratio (p, q) => (r) { r = Div(p, q) }'


@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        *((form, "int64") for form in DIVISIONS),
        ("div", "int32"),
        ("mod", "uint8"),
        ("div", "uint64"),
    ],
)
def test_integer_division_by_zero_is_an_error_and_the_rank_lives(path, form, dtype):
    ports = f"({dtype}[n] a, {dtype}[m] b) => ({dtype}[n] y)"
    build(path, f"g {ports} {{ c = Identity(a)\n {DIVISIONS[form]} }}\n{RATIO}")
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def request(a, b):
        return {"a": np.array(a, dtype), "b": np.array(b, dtype)}

    bad = [request([6, 7], [3, 0]), *([request([low, 1], [-1])] if low else [])]
    good = [request([6, high], [4]), request([low, high], [2, -1 if low else high])]
    with Server(path, *cuts("c"), ranks=2) as server:
        for inputs in bad:
            message = infer_or_error(server, inputs).message()
            assert message.startswith("rank 1: node 'y'" if form in ("div", "mod") else "rank 1: ")
            assert "division by zero" in message
        for inputs in good:
            assert_same(infer(server, inputs), unsplit(path)(inputs))


def test_a_loop_that_never_ends_times_out_and_the_rank_lives(expander):
    with Server(expander, *cuts("big"), "--step-timeout", 0.5, ranks=2) as server:
        requests = [expand(1, turns=2**62), expand(2), expand(3)]
        stuck, *others = concurrently(lambda inputs: infer_or_error(server, inputs), requests, 3)
        assert stuck.status() == "504"
        assert (
            stuck.message()
            == "rank 1: the step was stopped at its time-out of 0.5 s (--step-timeout)"
        )
        assert [answer["low"] for answer in others] == [2, 3]
        assert infer(server, expand(4))["low"] == 4


def table_model(path, seed):
    """Tables stay mapped, so they follow their file. The lookup comes after a Loop."""
    text = f"""g (float x, int64 turns) => (float[512] y) {{
        first = Abs(x)
        {graphs.spin("first", "late")}
        row = Cast <to = 7> (late)
        y = Gather(table, row)
    }}"""
    return build(path, text, {"table": floats(2000, 512, seed=seed)})


def lookup(turns=0):
    return {"x": np.array(1999, np.float32), "turns": np.array(turns)}


def overwrite_keeping_the_time(path, other):
    before = path.stat()
    shutil.copyfile(other, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("during_a_step", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda path, other: shutil.copyfile(other, path),
        lambda path, _: os.truncate(path, 100),
        overwrite_keeping_the_time,
    ],
    ids=["overwritten", "truncated", "same-time"],
)
def test_a_changed_model_file_is_an_error_and_never_another_answer(path, change, during_a_step):
    table_model(path, 0)
    other = table_model(path.with_name("other.onnx"), 1)
    with Server(path, *cuts("first"), ranks=2) as server:
        if during_a_step:
            pending = send(server, "POST", INFER, json_request(lookup(turns=3_000_000)))
            eventually(lambda: server.ranks()[1]["value_map"]["current_bytes"] > 0)
            change(path, other)
        else:
            change(path, other)
            pending = send(server, "POST", INFER, json_request(lookup()))
        status, reply = receive(pending)
        assert status == 500
        assert f"'{path}' was changed" in reply["error"]
        assert call(server, "GET", "/v2/health/ready")[0] == 400
        assert len(server.ranks()) == 2


def test_moving_a_new_model_into_place_or_a_chmod_disturbs_nothing(path):
    expected = unsplit(table_model(path, 0))(lookup())
    with Server(path, ranks=2) as server:
        path.chmod(path.stat().st_mode)
        assert_same(infer(server, lookup()), expected)
        table_model(path.with_name("other.onnx"), 1).replace(path)
        assert_same(infer(server, lookup()), expected)


def test_spare_ranks_and_those_without_a_budget_relay(path):
    build(path, "g (float[n] x) => (float[n] y) { a = Neg(x)\n y = Exp(a) }")
    with Server(path, "--memory", "0,1g,200m,1g", ranks=4) as server:
        assert [stage["node_count"] for stage in server.get("/api/v1/plan")["stages"]] == [
            0,
            1,
            0,
            1,
        ]
        assert "warning: 1 of 4 ranks will only relay" in server.log()
        assert_same(infer(server, {"x": floats(9000)}), {"y": np.exp(-floats(9000))})


def test_ranks_confined_to_two_cores_take_one_thread_each(perceptron, plain):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        with Server(perceptron, ranks=2, plain=plain) as server:
            assert [stage["threads"] for stage in server.get("/api/v1/plan")["stages"]] == [1, 1]
    finally:
        os.sched_setaffinity(0, cores)


def test_each_rank_holds_only_its_own_weights_and_the_report_adds_up(path, plain):
    graphs.perceptron(path, layers=24, width=1024)
    with Server(path, ranks=3, plain=plain) as server:
        concurrently(lambda n: infer(server, {"x": floats(1, 1024, seed=n)}), range(20), 8)
        ranks = server.ranks()
        pids = {process.pid for process in server.family}
        resident = [psutil.Process(rank["pid"]).memory_info().rss for rank in ranks]
    assert [(rank["rank"], rank["weight_bytes"]) for rank in ranks] == [
        (r, 32 * MIB) for r in range(3)
    ]
    for rank, rss in zip(ranks, resident, strict=True):
        assert rank["pid"] in pids
        assert rank["rss_bytes"] == pytest.approx(rss, abs=2 * MIB)
        assert (
            rank["rss_bytes"]
            <= rank["peak_rss_bytes"]
            <= rank["estimated_bytes"]
            <= rank["budget_bytes"]
        )
        assert 32 * MIB <= rank["pool"]["in_use_bytes"] < 34 * MIB
        assert rank["pool"]["hits"] > rank["pool"]["misses"]
        assert rank["value_map"]["peak_bytes"] >= 4096
        assert rank["state_bytes"] == 0


def test_fp16_values_that_overflow_between_nodes_cross_any_cut(path):
    text = """g (float16[4, 64] x) => (float16[4, 64] y) {
        square = Mul(x, x)
        mean = ReduceMean <axes = [-1]> (square)
        root = Sqrt(mean)
        y = Div(x, root)
    }"""
    inputs = {"x": (300 * floats(4, 64)).astype(np.float16)}
    expected = unsplit(build(path, text))(inputs)
    assert np.abs(expected["y"]).max() > 1
    with Server(path, ranks=4) as server:
        assert_same(infer(server, inputs), expected)


def test_a_loop_with_an_empty_body_can_be_stopped(path):
    body = "b (int64 i, bool go, float v) => (bool go, float v) {}"
    build(path, f"g (float x, int64 turns) => (float y) {{ y = Loop(turns, , x) <body = {body}> }}")
    with Server(path, "--step-timeout", 0.2) as server:
        assert infer_or_error(server, lookup(turns=2**62)).status() == "504"
        assert infer(server, lookup(turns=3))["y"] == 1999


def test_many_tiny_tensors_count_against_the_budget(path):
    body = "b (int64 i, bool go) => (bool on, float v) { on = Identity(go)\n v = Neg(x) }"
    ports = "(float x, int64 turns) => (float[n] y)"
    build(path, f"g {ports} {{ y = Loop(turns, yes) <body = {body}> }}", {"yes": True})
    with Server(path, "--memory", "128MiB", ranks=1) as server:
        assert infer_or_error(server, lookup(turns=10**8)).status() == "413"
        assert server.ranks()[0]["peak_rss_bytes"] <= 128 * MIB
        assert list(infer(server, lookup(turns=2))["y"]) == [-1999] * 2


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_client_that_reads_nothing_does_not_hold_up_small_requests(path, ranks):
    build(path, "g (float x, int64[1] n) => (float[?] y) { a = Neg(x)\n y = Expand(a, n) }")
    one, large = ({"x": np.array(1, "f4"), "n": np.array([n])} for n in (1, 7 * MIB))
    with Server(path, "--memory", "256MiB", ranks=ranks, plain=True) as server:
        connection = send(server, "POST", INFER, *binary_request(large))
        unread = connection.getresponse()
        assert infer(server, one)["y"] == [-1]
        assert len(unread.read()) > 28 * MIB  # It would have been cut off, had the other waited.
        connection.close()
