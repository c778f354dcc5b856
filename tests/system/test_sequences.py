"""State that stays on its rank: `--state`, and Triton's sequence parameters."""

import os
import signal

import numpy as np
import pytest
import tritonclient.http as triton

from generating import metric
from graphs import build, floats
from harness import (
    INFER,
    TEST_OPS,
    arrays,
    assert_same,
    call,
    concurrently,
    cuts,
    eventually,
    json_request,
    receive,
    send,
    stagepipe,
    stopped,
    the_error,
    triton_inputs,
    unsplit,
)
from server import Server

PAIRS = [word for name in ("h1", "c1", "h2", "c2") for word in ("--state", f"{name}={name}_next")]
LOG = ["--state", "past=present", "--state", "total=sum", *cuts("count")]


@pytest.fixture
def lstm(path):
    states = ("h1", "c1", "h2", "c2")
    inputs, outputs = (
        ", ".join(f"float[1, batch, 8] {name}{end}" for name in states) for end in ("", "_next")
    )
    return build(
        path,
        f"""g (float[steps, batch, 8] x, {inputs}) => (float[steps, batch, 8] y, {outputs}) {{
            a, h1_next, c1_next = LSTM <hidden_size = 8> (x, w1, r1, , , h1, c1)
            between = Squeeze(a, axis)
            b, h2_next, c2_next = LSTM <hidden_size = 8> (between, w2, r2, , , h2, c2)
            y = Squeeze(b, axis)
        }}""",
        {name: floats(1, 32, 8, seed=seed) for seed, name in enumerate(["w1", "r1", "w2", "r2"])}
        | {"axis": np.array([1])},
    )


@pytest.fixture
def logbook(path):
    """Keeps all numbers on one rank, and their sum on the next, where a zero fails."""
    return build(
        path,
        """g (int64[1] x, int64[n] past, int64[1] total)
            => (int64[m] present, int64[1] sum, int64[1] count, int64[1] y) {
            present = Concat <axis = 0> (past, x)
            count = Shape(present)
            one = Div(x, x)
            sum = Add(total, x)
            y = Mul(sum, one)
        }""",
    )


def step(server, sequence, x, **flags):
    parameters = {"sequence_id": sequence} | {
        f"sequence_{name}": value for name, value in flags.items()
    }
    status, reply = call(
        server, "POST", INFER, json_request({"x": np.array([x])}) | {"parameters": parameters}
    )
    return (
        [output["data"][0] for output in reply["outputs"]]
        if status == 200
        else (status, reply["error"])
    )


def held(server):
    return [(rank["sequences"], rank["state_bytes"]) for rank in server.ranks()]


@pytest.mark.parametrize(
    "options", [cuts("between"), ["--replicas", 2]], ids=["stages", "replicas"]
)
def test_an_lstm_through_the_stock_client(lstm, options):
    oracle = unsplit(lstm)
    zeros = {name: np.zeros((1, 1, 8), np.float32) for name in ("h1", "c1", "h2", "c2")}

    def converse(number):
        x = floats(12, 1, 8, seed=number)
        name = number // 2 + 1 if number % 2 else str(number // 2 + 1)
        with triton.InferenceServerClient(server.address) as client:
            parts = [
                arrays(
                    client.infer(
                        "m",
                        triton_inputs({"x": part}),
                        sequence_id=name,
                        sequence_start=i == 0,
                        sequence_end=i == 3,
                    )
                )
                for i, part in enumerate(np.split(x, [1, 5, 6]))
            ]
        assert set(parts[0]) == {"y"}
        assert_same(
            {"y": np.concatenate([part["y"] for part in parts])},
            {"y": oracle({"x": x} | zeros)["y"]},
        )

    with Server(lstm, *PAIRS, *options, "--max-sequences", 2, ranks=2) as server:
        assert [each["name"] for each in server.get("/v2/models/m")["inputs"]] == ["x"]
        assert "sequence_batching" in server.get("/v2/models/m/config")
        concurrently(converse, range(16), 8)
        assert held(server) == [(0, 0)] * 2
        assert all(stage["state_bytes"] > 0 for stage in server.get("/api/v1/plan")["stages"])


def test_each_way_to_lose_a_sequence_has_its_own_error(logbook):
    with Server(logbook, *LOG, "--max-context", 3, ranks=2) as server:
        assert "needs parameters.sequence_id" in step(server, 0, 1)[1]
        assert step(server, 1, 1) == (
            400,
            "sequence 1 was never started; begin it with sequence_start",
        )
        assert step(server, 1, 5, start=True, end=True) == [1, 5]
        assert "has ended" in step(server, 1, 1)[1]

        assert [
            step(server, "a", 2, start=True),
            step(server, "a", 3),
            step(server, "a", 4, start=True),
        ] == [[1, 2], [2, 5], [1, 4]]
        assert held(server) == [(1, 8), (1, 8)]
        assert "division by zero" in step(server, "a", 0)[1]
        assert "ended by a step that failed" in step(server, "a", 1)[1]
        eventually(lambda: held(server) == [(0, 0)] * 2)

        assert [step(server, 2, 1, start=n == 0) for n in range(3)] == [[1, 1], [2, 2], [3, 3]]
        assert "--max-context 3" in step(server, 2, 1)[1]

        step(server, 3, 1, start=True)
        os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
        assert ["lost with a rank" in step(server, 3, 1)[1] for _ in range(2)] == [True, True]
        assert step(server, 3, 7, start=True) == [1, 7]


def test_a_sequence_never_goes_on_past_a_step_that_was_dropped(path):
    build(
        path,
        """g (int64[1] x, int64[1] total) => (int64[1] sum, int64[1] y) {
            sum = Add(total, x)
            y = local.Sleep <seconds = 1.0> (sum)
        }""",
    )
    with Server(path, "--state", "total=sum", "--op-library", TEST_OPS) as server:

        def ask(**parameters):
            request = json_request({"x": np.array([1])})
            return send(
                server, "POST", INFER, request | {"parameters": {"sequence_id": 1} | parameters}
            )

        first = ask(sequence_start=True)
        eventually(lambda: server.ranks()[0]["value_map"]["current_bytes"] > 0)
        dropped = ask(timeout=400_000)
        server.ranks()  # The server has read that one by now.
        last = ask()
        assert [receive(each)[0] for each in (first, dropped, last)] == [200, 503, 400]


def test_a_bundle_remembers_its_state_and_growth_may_hide_in_a_loop(path, tmp_path):
    build(
        path,
        """g (int64[1] x, int64[t] h) => (int64[u] h2, int64[1] y) <int64 once = {1}> {
            h2 = Loop(once, , h) <body = b (int64 i, bool go, int64[] v) => (bool on, int64[] w) {
                on = Identity(go)
                w = Concat <axis = 0> (v, x)
            }>
            y = ReduceSum(h2)
        }""",
    )
    stagepipe("split", path, "--state", "h=h2", "-o", tmp_path / "bundle")
    with Server(tmp_path / "bundle") as server:
        assert [step(server, 1, x, start=x == 3) for x in (3, 4)] == [[3], [7]]


def test_a_thousand_abandoned_sequences_leave_no_state(logbook, plain):
    with Server(
        logbook, *LOG, "--sequence-timeout", 0.2, "--max-sequences", 300, ranks=2, plain=plain
    ) as server:
        answers = concurrently(lambda n: step(server, n, n, start=True), range(1, 1001), 8)
        assert answers == [[1, n] for n in range(1, 1001)]
        eventually(lambda: held(server) == [(0, 0)] * 2)
        assert "expired after 0.2 s" in step(server, 1000, 1)[1]


def test_run_takes_its_inputs_as_one_sequence(logbook, tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(1, 13):
        np.save(tmp_path / "in" / f"{n}.npy", np.array([n]))
    run = ("run", logbook, *LOG, "--input", tmp_path / "in", "--output")
    stagepipe(*run, tmp_path, ranks=2)
    assert dict(np.load(tmp_path / "12.npz")) == {"count": [12], "y": [78]}

    third = tmp_path / "in" / "3.npy"
    for status, spoil in (1, lambda: np.save(third, [0])), (2, lambda: third.write_text("damaged")):
        spoil()
        out = tmp_path / f"out{status}"
        result = stagepipe(*run, out, ranks=2, status=status)
        assert "1 of 12 inputs failed" in result.stderr
        assert "a step of the sequence failed; 9 inputs not run" in result.stderr
        assert sorted(file.name for file in out.iterdir()) == ["1.npz", "2.npz"]


def test_bench_refuses_a_plan_with_state(logbook, tmp_path):
    stagepipe("plan", logbook, *LOG, "-o", tmp_path / "plan.json", ranks=2)
    result = stagepipe("bench", logbook, "--plan", tmp_path / "plan.json", status=2)
    assert "has --state" in the_error(result)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--state", "nothing=y"], "no input 'nothing'"),
        (["--state", "h1=nothing"], "no output 'nothing'"),
        (["--state", "h1"], "INPUT=OUTPUT"),
        (["--state", "h1=y", "--dim", "steps=3"], "which input 'h1' cannot take next"),
        (["--state", "h1=h2_next", *cuts("between")], "a sequence's state"),
    ],
)
def test_bad_pairs_are_refused(lstm, options, words):
    assert words in the_error(stagepipe("plan", lstm, *options, ranks=2, status=2))


def test_a_live_sequences_step_is_taken_though_the_queue_is_full(logbook):
    def step(sequence, **marks):
        body = json_request({"x": np.array([1])}) | {
            "parameters": {"sequence_id": sequence} | marks
        }
        return send(server, "POST", INFER, body)

    with Server(logbook, *LOG, "--max-queued-requests", 1, ranks=2) as server:
        sequences = range(1, 81)  # More than the widest window.
        assert [receive(step(each, sequence_start=True))[0] for each in sequences] == [200] * 80
        with stopped(server.ranks()[1]["pid"]):
            steps = [step(each) for each in sequences[:-1]]
            eventually(lambda: metric(server, "nv_inference_pending_request_count") > 1)
            steps.append(step(sequences[-1]))
            assert call(server, "GET", "/v2/health/live")[0] == 200
        assert [receive(each)[0] for each in steps] == [200] * 80
