"""Cuts that follow the ranks' speeds."""

import pytest

import graphs
import sleeper
from decoders import decoder
from generating import assert_within_estimates, metric, plan_of
from harness import assert_same, concurrently, infer, stagepipe, the_error, unsplit
from server import Server


def cuts_taken(server, rank):
    slices = [event.get("args", {}) for event in server.get("/api/v1/trace")["traceEvents"]]
    return [each["cut"] for each in slices if "cut" in each and each["rank"] == rank]


def test_every_place_gives_the_same_answer(path, plain):
    graphs.perceptron(path, layers=24, width=256)
    requests = [{"x": graphs.floats(200, 256, seed=seed)} for seed in range(60)]
    with Server(path, "--floating-cuts", "--dim", "rows=200", ranks=3, plain=plain) as server:
        answers = concurrently(lambda inputs: infer(server, inputs), requests, 8)
        assert all(len(set(cuts_taken(server, rank))) > 1 for rank in (0, 1))
        assert_within_estimates(server)
    for answer, wanted in zip(answers, map(unsplit(path), requests), strict=True):
        assert_same(answer, wanted)


@pytest.mark.parametrize("slow_rank", [0, 1])
def test_the_faster_rank_takes_more_layers(path, slow_rank):
    sleeper.without_weights(path, 20, 0.002, "1, 8")
    slow = {"STAGEPIPE_SLOW_RANK": str(slow_rank)}
    with Server(path, "--floating-cuts", *sleeper.OP_LIBRARY, ranks=2, environment=slow) as server:
        first = server.get("/api/v1/plan")["stages"][0]
        assert (first["earliest_cut"], first["node_count"], first["latest_cut"]) == (6, 10, 14)
        concurrently(lambda _: infer(server, {"x": graphs.floats(1, 8)}), range(60), 6)
        assert (server.ranks()[0]["mean_cut"] > 10) == (slow_rank == 1)
        assert metric(server, "stagepipe_rank_mean_cut") > 0


def test_a_cut_floats_only_as_far_as_the_budgets_allow(path):
    graphs.perceptron(path, layers=20, width=1024)
    fixed, free = (plan_of(path, *more, ranks=2)["stages"] for more in ([], ["--floating-cuts"]))
    least, most = (max(stage["estimated_bytes"] for stage in plan) for plan in (fixed, free))
    assert most > least + 12 * 2**20

    budget = (least + most) // 2 + 2**20
    tight = plan_of(path, "--floating-cuts", "--memory", budget, ranks=2)["stages"]
    assert all(stage["estimated_bytes"] <= budget for stage in tight)
    assert fixed[0]["node_count"] < tight[0]["latest_cut"] < free[0]["latest_cut"]
    assert (
        "stays where it is"
        in stagepipe("plan", path, "--floating-cuts", "--memory", least, ranks=2).stderr
    )


def test_state_cannot_float(path):
    result = stagepipe("plan", decoder(path), "--floating-cuts", ranks=2, status=2)
    assert "without state" in the_error(result)
