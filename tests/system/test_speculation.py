"""Drafts change how soon tokens come, and never which."""

import json
import os
import shutil
import signal

import onnx
import pytest
from onnx import numpy_helper

import graphs
from decoders import prompts
from fused_decoders import FusedDecoder
from generating import GENERATE, assert_within_estimates, metric, plan_of, tokens_of
from harness import concurrently, stagepipe, the_error
from schemas import SCHEMAS
from server import Server
from streams import events
from text_models import chat_folder, client_of, user

FORM = {"bits": 4, "accuracy_level": 4, "switch": 128}
BODIES = [
    {"input_ids": prompt * 2, "max_tokens": 60, "temperature": i % 2 * 0.8, "seed": i}
    for i, prompt in enumerate(prompts(6, 1, 70))
]
BODIES.append(BODIES[2] | {"stop_token_ids": list(range(10))})


def blurred(source, path):
    """A draft that is mostly right."""
    model = onnx.load(source)
    for weight in model.graph.initializer:
        array = numpy_helper.to_array(weight)
        if array.ndim == 1 and array.dtype.kind == "f":
            noise = 0.03 * graphs.floats(len(array))
            weight.CopyFrom(numpy_helper.from_array(array + noise, weight.name))
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return FusedDecoder(**FORM).save(tmp_path_factory.mktemp("large") / "large.onnx")


@pytest.fixture(scope="module")
def draft(model):
    return blurred(model, model.with_name("small.onnx"))


def answers(server, clients, on_token=lambda count: None):
    def answer(body):
        tokens = []
        for event in events(server.address, GENERATE + "_stream", body):
            tokens += event["output_ids"]
            if body is BODIES[0]:
                on_token(len(tokens))
        return tokens

    return concurrently(answer, BODIES, clients)


@pytest.fixture(scope="module")
def expected(model):
    with Server(model) as server:
        return answers(server, 1)


@pytest.mark.parametrize(
    ("drafter", "ranks", "options"),
    [
        ("model", 3, []),
        ("model", 4, ["--replicas", 2, "--cache-tokens", 256]),
        ("model", 3, ["--memory", "0,1GiB,0"]),
        ("NGram", 1, []),
        ("ngram", 3, ["--max-batch", 1]),
    ],
    ids=str,
)
def test_the_tokens_are_those_of_plain_decoding(model, draft, expected, drafter, ranks, options):
    with Server(
        model, "--draft", draft if drafter == "model" else drafter, *options, ranks=ranks
    ) as server:
        for clients in (1, 2, 7):
            assert answers(server, clients) == expected
        accepted = metric(server, "stagepipe_accepted_tokens_total")
        assert metric(server, "stagepipe_cache_used_tokens") == 0
        if "--memory" in options:
            return  # One stage has no idle time, so it drafts only if the measured times favour it.
        assert 0 < accepted < metric(server, "stagepipe_guessed_tokens_total")
        slices = [event.get("args", {}) for event in server.get("/api/v1/trace")["traceEvents"]]
        assert any(each.get("right_guesses") for each in slices)
        assert not any(each.get("failed") for each in slices)
        if "--memory" not in options:
            assert_within_estimates(server)


def test_a_rank_killed_in_the_middle_changes_no_token(model, draft, expected):
    with Server(model, "--draft", draft, ranks=3) as server:
        victim = server.ranks()[2]["pid"]
        kill = lambda count: count == 5 and os.kill(victim, signal.SIGKILL)  # noqa: E731
        assert answers(server, 2, kill) == expected
        assert server.get("/api/v1/status")["restarts"] == 1


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_model_that_drafts_for_itself_is_always_right(model, temperature):
    """Also from a cached prefix, whose blocks the draft may or may not have read."""
    (prompt,) = prompts(1, 50, 50)
    with Server(model, "--draft", model, ranks=3) as server:
        tokens_of(server, prompt[:40], 1)
        for length in (45, 50, 50):
            tokens_of(server, prompt[:length], 40, temperature=temperature, seed=length)
        guessed = metric(server, "stagepipe_guessed_tokens_total")
        assert metric(server, "stagepipe_accepted_tokens_total") == guessed > 10


def test_grammars_penalties_and_log_probabilities_are_the_same(tmp_path):
    folder = chat_folder(tmp_path / "chat")
    small = shutil.copytree(folder, tmp_path / "small")
    blurred(folder / "model.onnx", small / "model.onnx")
    requests = [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}}
        for schema in SCHEMAS[:6]
    ]
    requests += [{"frequency_penalty": 1, "extra_body": {"repetition_penalty": 1.3}}]

    def replies(*options):
        with Server(folder, *options, ranks=3) as server:
            chat = client_of(server).chat.completions
            usual = {"model": "m", "messages": user("a"), "seed": 1, "temperature": 0.7}
            found = [
                chat.create(**usual, max_tokens=50, logprobs=True, **request).choices[0]
                for request in requests
            ]
            assert not options or metric(server, "stagepipe_accepted_tokens_total") > 0
        entries = [entry for choice in found for entry in choice.logprobs.content]
        return [choice.message.content for choice in found], [each.logprob for each in entries]

    texts, logprobs = replies()
    for drafter in (small, "ngram"):
        assert replies("--draft", drafter) == (texts, pytest.approx(logprobs, abs=1e-3))


def test_the_draft_counts_in_the_plan(model, tmp_path):
    heavy = FusedDecoder(inner=8192).save(tmp_path / "heavy.onnx")
    without, plan = (plan_of(model, *more, ranks=2) for more in ([], ["--draft", heavy]))
    assert plan["draft"] == "heavy"
    assert plan["draft_bytes"] > heavy.stat().st_size
    largest = without["stages"][1]["estimated_bytes"]
    assert plan["stages"][1]["estimated_bytes"] > largest + heavy.stat().st_size
    stagepipe("plan", model, "--draft", heavy, "--memory", largest + 2**20, ranks=2, status=3)


def test_what_cannot_draft_or_be_drafted_for_is_refused(model, perceptron, tmp_path):
    def refusal(*arguments):
        return the_error(stagepipe("plan", *arguments, status=2))

    other = FusedDecoder(vocabulary=90).save(tmp_path / "other.onnx")
    assert "a vocabulary of 90 tokens, and the model one of 97" in refusal(model, "--draft", other)
    assert "not taken for a decoder" in refusal(model, "--draft", perceptron)
    assert refusal(model, "--draft", tmp_path / "missing").startswith("--draft")
    assert "does not generate" in refusal(perceptron, "--draft", "ngram")
    assert "runs plain" in refusal(model, "--draft", "ngram", "--decoding", "plain")

    folder = chat_folder(tmp_path / "chat")
    swapped = shutil.copytree(folder, tmp_path / "swapped")
    content = json.loads((folder / "tokenizer.json").read_text())
    numbers = content["model"]["vocab"]
    numbers["a"], numbers["b"] = numbers["b"], numbers["a"]
    (swapped / "tokenizer.json").write_text(json.dumps(content))
    assert "has another vocabulary" in refusal(folder, "--draft", swapped)
