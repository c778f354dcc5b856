"""Encoder-decoders as one pipeline."""

import json
from itertools import pairwise

import pytest

import tokenizer_files as files
from decoders import prompts
from decoding import EncoderDecoderLoop
from encoder_decoders import START, EncoderDecoder
from generating import (
    GENERATE,
    assert_all_greedy,
    assert_greedy_through_a_loss,
    assert_within_estimates,
    generate,
    plan_of,
)
from harness import INFER, call, stagepipe, the_error
from server import Server
from streams import post
from text_models import save_json, tokenizer_in

END = 2


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("form", "ranks", "options"),
    [
        ({}, 1, []),
        ({}, 3, ["--cache-tokens", 512]),
        ({"relative": False, "merged": False}, 2, ["--calibrate"]),
        ({}, 3, ["--decoding", "plain"]),
        ({"relative": False}, 4, ["--replicas", 2]),
    ],
)
def test_the_tokens_of_the_exports_own_loop(folder, form, ranks, options):
    oracle = EncoderDecoderLoop(EncoderDecoder(**form).save(folder))
    with Server(folder, *options, ranks=ranks) as server:
        plan = server.get("/api/v1/plan")
        assert plan["decoding"] == ("plain" if "plain" in options else "packed")
        assert all(stage["node_count"] > 0 for stage in plan["stages"])
        assert_all_greedy(server, oracle, prompts(20, 1, 200), 40, 1e-3)
        assert_within_estimates(server)
        assert_greedy_through_a_loss(server, oracle, 1e-3)


@pytest.mark.parametrize("decoding", ["packed", "plain"])
@pytest.mark.parametrize("hears", [False, True])
def test_plans_and_bundles(folder, tmp_path, decoding, hears):
    EncoderDecoder(hears=hears).save(folder)
    for command, place in (("plan", "plan.json"), ("split", "bundle")):
        stagepipe(command, folder, "--decoding", decoding, "-o", tmp_path / place, ranks=3)
    for words in ([folder, "--plan", tmp_path / "plan.json"], [tmp_path / "bundle"]):
        assert "3 of 3 match" in stagepipe("run", *words, "--random", 3, "--verify", ranks=3).stdout


def test_text_goes_through_the_completions_route(folder):
    content = files.llama_3()
    oracle = EncoderDecoderLoop(EncoderDecoder(len(content["model"]["vocab"])).save(folder))
    settings = {
        "decoder_start_token_id": START,
        "forced_bos_token_id": 7,
        "no_repeat_ngram_size": 2,
    }
    settings |= {"min_length": 30, "eos_token_id": END}
    save_json(folder, tokenizer=content, generation_config=settings)
    tokenizer = tokenizer_in(folder)
    steps, tokens = oracle.steps(tokenizer.encode("Some words").ids, [START, 7]), []
    while tokens[-1:] != [END]:
        logits, all_tokens = steps.send(tokens[-1] if tokens else None).copy(), [START, 7, *tokens]
        logits[[after for before, after in pairwise(all_tokens) if before == all_tokens[-1]]] = -99
        logits[END] += 50 if len(all_tokens) >= 30 else -99
        tokens.append(int(logits.argmax()))
    assert len(tokens) == 29
    with Server(folder, ranks=2) as server:
        body = {"prompt": "Some words", "max_tokens": 99, "n": 2, "logit_bias": {END: 50}}
        choices = post(server.address, "/v1/completions", body)["choices"]
        assert [choice["text"] for choice in choices] == 2 * [tokenizer.decode(tokens)]
        assert generate(server, None, 12, text_input="Some words")["output_ids"] == tokens[:12]


def test_what_it_cannot_do_is_refused(folder):
    EncoderDecoder().save(folder)
    with Server(folder, "--max-context", 32) as server:
        assert len(generate(server, [5] * 32, 100)["output_ids"]) == 31
        status, reply = call(server, "POST", GENERATE, {"input_ids": [5] * 33})
        assert status == 400 and "the encoder takes 32" in reply["error"]
        status, reply = call(server, "POST", INFER, {"inputs": []})
        assert status == 400 and "only generates" in reply["error"]
    assert plan_of(folder / "decoder_with_past_model.onnx")["kind"] == "stateless"

    def refusal(*options):
        return the_error(stagepipe("plan", folder, *options, ranks=2, status=2))

    assert "--tensor-parallel is not" in refusal("--tensor-parallel", 2)
    assert "name one of its" in refusal("--max-sequences", 0)
    (folder / "config.json").write_text(json.dumps({}))
    assert "decoder_start_token_id" in refusal()
    for name in ("decoder_model_merged.onnx", "decoder_with_past_model.onnx"):
        (folder / name).unlink()
    assert "-with-past" in refusal()
