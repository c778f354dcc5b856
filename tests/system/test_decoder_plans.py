"""Sizing for decoders, and their folders, plans and bundles."""

import json
import re
import shutil

import onnx
import pytest

from decoders import decoder, prompts
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import assert_all_greedy, assert_within_estimates, metric, plan_of, tokens_of
from harness import concurrently, stagepipe, the_error
from server import ROOT, Server

SAMPLES = ROOT / "tests" / "samples"
MiB = 2**20
WIDE = FusedDecoder(
    layers=8, heads=8, cache_heads=8, size=64, bits=4, accuracy_level=4, positions=20_000
)
TOKEN_BYTES = 8 * 2 * 8 * 64 * 2


def total(plan, key):
    return sum(stage[key] for stage in plan["stages"])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return WIDE.save(tmp_path_factory.mktemp("wide") / "model.onnx")


def test_the_reserve_is_the_caches_size_and_little_more(wide):
    short, long = (
        plan_of(wide, "--max-sequences", 3, "--max-context", context, ranks=2)
        for context in (1600, 16000)
    )
    assert (long["cache_tokens"], long["cache_type"]) == (48000, "fp16")
    assert total(long, "state_bytes") == 48000 * TOKEN_BYTES
    growth = total(long, "estimated_bytes") - total(short, "estimated_bytes")
    assert growth <= 1.01 * (48000 - 4800) * TOKEN_BYTES


def test_what_is_given_is_a_promise_and_the_rest_shrinks_to_fit(wide):
    def sizes(*options):
        plan = plan_of(wide, *options)
        return plan["max_sequences"], plan["max_context"], plan["cache_tokens"]

    assert sizes("--memory", "8GiB") == (16, 8192, 16 * 8192)
    tight = ["--memory", "300MiB"]
    sequences, context, tokens = sizes(*tight)
    assert (sequences, context) == (16, 8192)
    assert 8192 <= tokens < 300 * MiB / TOKEN_BYTES
    sequences, context, tokens = sizes(*tight, "--max-sequences", 8)
    assert (sequences, tokens) == (8, 8 * context)
    assert sizes(*tight, "--cache-tokens", 1000) == (16, 1000, 1008)
    promise = ["--max-sequences", 64, "--max-context", 8192]
    assert "lower that" in the_error(stagepipe("plan", wide, *tight, *promise, status=3))
    assert "only 20000 positions" in the_error(
        stagepipe("plan", wide, "--max-context", 20001, status=2)
    )
    too_few = ["--max-context", 100, "--cache-tokens", 99]
    assert "cannot hold one sequence" in the_error(stagepipe("plan", wide, *too_few, status=2))


@pytest.mark.parametrize("more", [[], ["--replicas", 2], ["--decoding", "plain"]], ids=str)
def test_every_hint_works_when_followed(wide, more):
    options = ["--max-sequences", 16, "--max-context", 1024, *more]
    memory = ["--memory", "220MiB" if "plain" in more else "140MiB"]
    error = the_error(stagepipe("plan", wide, *options, *memory, ranks=2, status=3))
    enough, ranks = re.search(r"--memory (\w+), or on (\d+) such ranks", error).groups()
    plan_of(wide, *options, "--memory", enough, ranks=2)
    plan_of(wide, *options, *memory, ranks=ranks)
    fewest = len(plan_of(wide, *options, *memory, ranks="auto")["stages"])
    assert fewest == int(ranks)
    stagepipe("plan", wide, *options, *memory, ranks=fewest - 1, status=3)


def test_the_fewest_ranks_hold_a_full_cache_within_their_estimates(wide):
    options = ["--max-sequences", 8, "--max-context", 1024, "--memory", "128MiB"]
    ranks = len(plan_of(wide, *options, ranks="auto")["stages"])
    assert ranks > 1
    with Server(wide, *options, ranks=ranks) as server:
        concurrently(lambda prompt: tokens_of(server, prompt, 24), prompts(9, 1000, 1000), 9)
        assert metric(server, "stagepipe_generations_paused_total") == 0
        assert sum(rank["state_bytes"] for rank in server.ranks()) == 8 * 1024 * TOKEN_BYTES
        assert_within_estimates(server)


def test_a_plain_decoder_holds_its_longest_sequences_within_its_estimates(wide):
    options = ["--max-sequences", 2, "--max-context", 1024, "--decoding", "plain"]
    with Server(wide, *options, ranks=2) as server:
        concurrently(lambda prompt: tokens_of(server, prompt, 24), prompts(4, 700, 1000), 4)
        assert_within_estimates(server)


def test_a_quantised_matrix_and_table_larger_than_a_rank_are_split(path):
    FusedDecoder(
        layers=1, heads=16, size=32, vocabulary=250_000, bits=4, tied=True, positions=256
    ).save(path)
    oracle = Decoder(path, head_size=32)
    options = ["--memory", "120MiB", "--max-sequences", 2, "--cache-type", "fp32"]
    plan = plan_of(path, *options, ranks="auto")
    assert max(stage["weight_bytes"] for stage in plan["stages"]) < 250_000 * 512 / 2
    with Server(path, *options, ranks=len(plan["stages"])) as server:
        assert_all_greedy(server, oracle, prompts(3, vocabulary=250_000), 4, 1e-3)
        assert_within_estimates(server)


def test_the_plan_says_how_many_run_and_how_fast(wide):
    text = stagepipe(
        "plan", wide, "--max-sequences", 32, "--replicas", 2, "--max-context", 64, ranks=2
    ).stdout
    assert "on each of 2 replicas: 64 in all" in text
    plan = plan_of(wide, "--max-batch", 4)
    assert plan["requests_per_second"] == pytest.approx(4 / plan["stages"][0]["estimated_seconds"])
    plan = plan_of(wide, "--max-sequences", 2, ranks=4)
    assert plan["requests_per_second"] == pytest.approx(2 / plan["latency_seconds"])


@pytest.mark.parametrize("option", ["--max-sequences=4", "--max-context=64", "--decoding=packed"])
def test_a_decoders_options_are_refused_for_other_models(perceptron, option):
    assert "not taken for a decoder" in the_error(stagepipe("plan", perceptron, option, status=2))


@pytest.mark.parametrize("decoding", ["packed", "plain"])
@pytest.mark.parametrize("kind", ["merged", "quantised"])
def test_plans_and_bundles_remember_how_they_generate(path, tmp_path, kind, decoding):
    decoder(path, merged=True) if kind == "merged" else FusedDecoder(bits=4, tied=True).save(path)
    oracle = Decoder(path, head_size=16)
    options = [
        "--max-sequences",
        2,
        "--max-context",
        40,
        "--decoding",
        decoding,
        "--cache-type",
        "fp32",
    ]
    stagepipe("split", path, *options, "-o", tmp_path / "bundle", ranks=3)
    made = plan_of(path, *options, "-o", tmp_path / "saved.json", ranks=3)
    for stage in (tmp_path / "bundle").glob("*.onnx"):
        assert {opset.domain for opset in onnx.load(stage).opset_import} <= {
            "",
            "com.microsoft",
            "local",
            "example",
        }
    for source in ([tmp_path / "bundle"], [path, "--plan", tmp_path / "saved.json"]):
        with Server(*source) as server:
            plan = server.get("/api/v1/plan")
            for key in ("decoding", "max_sequences", "max_context", "cache_tokens", "cache_type"):
                assert plan[key] == made[key]
            assert total(plan, "node_count") == total(made, "node_count")
            assert len(tokens_of(server, [4, 2], 99)) == 38
            assert_all_greedy(server, oracle, prompts(3, longest=20), 9, 1e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_the_checked_in_plans_and_bundles_of_a_decoder_still_generate(version):
    model = SAMPLES / "decoder.onnx"
    saved = ["--plan", SAMPLES / f"decoder-plan-v{version}.json"]
    for source in ([SAMPLES / f"decoder-bundle-v{version}"], [model, *saved]):
        with Server(*source) as server:
            plan = server.get("/api/v1/plan")
            assert plan["decoding"] == ("plain" if version == 1 else "packed")
            assert [stage["node_count"] > 0 for stage in plan["stages"]] == [True, True]
            assert_all_greedy(server, Decoder(model), prompts(3, longest=20), 9)


def test_a_folder_is_a_model_with_its_name_and_its_configuration(tmp_path):
    folder = tmp_path / "tiny-chat"
    (folder / "onnx").mkdir(parents=True)
    assert "no .onnx file" in the_error(stagepipe("plan", folder, status=2))
    model = decoder(folder / "onnx" / "model_q4.onnx")
    (folder / "config.json").write_bytes(b'\xef\xbb\xbf{"n_positions": 300}\r\n')
    for source, name in ((f"{folder}/", "tiny-chat"), (model, "model_q4")):
        plan = plan_of(source)
        assert (plan["name"], plan["max_context"]) == (name, 300)
    stagepipe("split", folder, "-o", tmp_path / "bundle")
    stagepipe("split", folder, "-o", tmp_path / "bundle")
    assert "only 300" in the_error(
        stagepipe("plan", tmp_path / "bundle", "--max-context", 301, status=2)
    )
    (folder / "config.json").write_text("{")
    assert "config.json" in the_error(stagepipe("plan", folder, status=2))
    shutil.copy(model, model.with_name("model_int8.onnx"))
    assert "onnx/model_int8.onnx, onnx/model_q4.onnx" in the_error(
        stagepipe("plan", folder, status=2)
    )


def test_the_builders_configuration_may_rename_the_ports(path):
    oracle = Decoder(FusedDecoder().save(path), head_size=16)
    model = onnx.load(path)

    def renamed(name):
        return re.sub(r"^(past|present)\w*\.(\d+)\.", r"\1_\2_", name).replace("input_ids", "ids")

    for value in (*model.graph.input, *model.graph.output):
        value.name = renamed(value.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
    onnx.save(model, path)
    names = {
        side: {f"{time}_{part}_names": f"{time}_%d_{part}" for part in ("key", "value")}
        for side, time in (("inputs", "past"), ("outputs", "present"))
    }
    names["inputs"]["input_ids"] = "ids"
    path.with_name("genai_config.json").write_text(json.dumps({"model": {"decoder": names}}))
    with Server(path.parent) as server:
        assert_all_greedy(server, oracle, prompts(3), 9)
