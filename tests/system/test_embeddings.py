"""Vectors and scores from texts, against the unsplit model on one text at a time."""

import os
import random
import shutil
import signal

import numpy as np
import openai
import pytest

from generating import metric
from harness import call, concurrently, receive, send, stagepipe, unsplit
from server import Server
from text_models import client_of, encoder_folder, save_json, tokenizer_in

POOLINGS = {
    "mean_tokens": lambda rows: rows.mean(0),
    "cls_token": lambda rows: rows[0],
    "lasttoken": lambda rows: rows[-1],
}


def texts(count, longest=80):
    pick = random.Random(0)
    return ["".join(pick.choices("xyzQ7#", k=pick.randint(1, longest))) for _ in range(count)]


def output_for(model, tokens, types=None):
    inputs = {
        "input_ids": tokens,
        "attention_mask": [1] * len(tokens),
        "token_type_ids": types or [0] * len(tokens),
    }
    (output,) = model({name: np.array([row]) for name, row in inputs.items()}).values()
    return output[0]


def expected(folder, batch, pooling="mean_tokens", normalizes=True, kept=64):
    model, tokenizer = unsplit(folder / "onnx" / "model.onnx"), tokenizer_in(folder)
    rows = [tokenizer.encode(text).ids for text in batch]
    vectors = np.array(
        [POOLINGS[pooling](output_for(model, [*row[:-1][: kept - 1], row[-1]])) for row in rows]
    )
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) if normalizes else 1)


def embed(server, batch, **options):
    reply = client_of(server).embeddings.create(model="m", input=batch, **options)
    assert [each.index for each in reply.data] == list(range(len(reply.data)))
    return np.array([each.embedding for each in reply.data])


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "normalizes"), [("mean_tokens", True), ("cls_token", False), ("lasttoken", True)]
)
def test_texts_of_unlike_length_share_microbatches(tmp_path, pooling, normalizes):
    folder, batch = encoder_folder(tmp_path, pooling, normalizes), texts(300)
    wanted = expected(folder, batch, pooling, normalizes)
    with Server(folder, ranks=2) as server:
        assert server.get("/api/v1/plan")["inputs"][0]["shape"] == [8, 64]
        assert_close(embed(server, batch), wanted)
        assert metric(server, "nv_inference_count") == 300
        assert metric(server, "nv_inference_exec_count") < 50
        assert_close(
            np.vstack(concurrently(lambda text: embed(server, text), batch[:40], 20)), wanted[:40]
        )


def test_formats_dimensions_tokens_and_refusals(tmp_path, plain):
    folder, batch = encoder_folder(tmp_path), ["a b", "", "café"]
    wanted = expected(folder, batch)
    tokens = [tokenizer_in(folder).encode(text).ids for text in batch]
    with Server(folder, ranks=2, plain=plain) as server:
        assert_close(embed(server, batch, encoding_format="float"), wanted)
        assert_close(embed(server, tokens), wanted)
        long = "\x01" * 80
        assert_close(embed(server, tokenizer_in(folder).encode(long).ids), expected(folder, [long]))
        assert_close(
            embed(server, batch, dimensions=5),
            wanted[:, :5] / np.linalg.norm(wanted[:, :5], axis=1, keepdims=True),
        )
        reply = call(server, "POST", "/v1/embeddings", {"input": batch})[1]
        assert reply["usage"]["prompt_tokens"] == sum(map(len, tokens))
        assert_close([each["embedding"] for each in reply["data"]], wanted)
        for change, words in [
            (
                {"input": ["a", "\x01" * 100]},
                "input[1]: it has 102 tokens, and the model has 96 positions",
            ),
            ({"input": [tokens[0][1:-1]]}, "not tokens as /tokenize gives them"),
            ({"input": []}, "not empty"),
            ({"input": ["a"] * 20_000}, "16384 at most"),
            ({"dimensions": 17}, "16 at most"),
            ({"encoding_format": "hex"}, "float or base64"),
            ({"truncate": True}, "truncate is not supported"),
        ]:
            status, reply = call(server, "POST", "/v1/embeddings", {"input": "a"} | change)
            assert (status, words in reply["error"]["message"]) == (400, True), reply
        assert "no reranker" in call(server, "POST", "/v1/rerank", {})[1]["error"]["message"]
        assert (
            "serves /v1/embeddings"
            in call(server, "POST", "/v1/completions", {})[1]["error"]["message"]
        )


@pytest.mark.parametrize(
    ("pooling", "words"), [(None, "does not say how"), ("max_tokens", "'max_tokens'")]
)
def test_pooling_is_never_guessed(tmp_path, pooling, words):
    folder = encoder_folder(tmp_path, pooling)
    with Server(folder) as server, pytest.raises(openai.BadRequestError) as raised:
        embed(server, "a")
    assert words in raised.value.body["message"]
    with Server(folder / "onnx" / "model.onnx", "--pooling", "CLS") as server:
        assert_close(embed(server, "a"), expected(folder, ["a"], "cls_token"))


def test_a_bundle_pools_as_its_folder_did(tmp_path):
    folder = encoder_folder(tmp_path / "model", "cls_token")
    save_json(
        folder, config_sentence_transformers={"prompts": {"q": "Ask: "}, "default_prompt_name": "q"}
    )
    save_json(folder, sentence_bert_config={"max_seq_length": 9, "do_lower_case": True})
    wanted = expected(folder, ["ask: é is a long text"], "cls_token", kept=9)
    stagepipe("split", folder, "-o", tmp_path / "bundle", ranks=2)
    shutil.rmtree(folder)
    with Server(tmp_path / "bundle") as server:
        assert_close(embed(server, "É is a long text"), wanted)


def test_a_text_that_fails_takes_no_other_with_it_and_a_lost_rank_none(tmp_path):
    folder, batch = encoder_folder(tmp_path), texts(60, 20)
    save_json(
        folder, config={}, sentence_bert_config={}
    )  # So that too long a text reaches the graph.
    with Server(folder, "--dim", "batch=8", ranks=2) as server:
        victim = server.ranks()[1]["pid"]
        os.kill(victim, signal.SIGSTOP)
        bodies = [texts(2000, 20), batch, ["\x01" * 94], ["\x01" * 95], ["\x02" * 93]]
        waiting = [send(server, "POST", "/v1/embeddings", {"input": body}) for body in bodies]
        call(server, "POST", "/tokenize", {"prompt": "Requests are read in order."})
        os.kill(victim, signal.SIGKILL)
        replies = list(map(receive, waiting))
        assert [status for status, _ in replies] == [200, 200, 200, 400, 200]
        assert_close([each["embedding"] for each in replies[1][1]["data"]], expected(folder, batch))
        assert server.get("/api/v1/status")["restarts"] == 1


@pytest.mark.parametrize("activation", ["Sigmoid", "Identity"])
def test_reranking(tmp_path, activation):
    folder, documents = encoder_folder(tmp_path, ranks=True), texts(30, 60)
    if activation == "Identity":
        save_json(folder, config={"sbert_ce_default_activation_function": "torch.nn.Identity"})
    model = unsplit(folder / "onnx" / "model.onnx")
    pairs = [tokenizer_in(folder).encode(("which?", text)) for text in documents]
    scores = np.array([output_for(model, pair.ids, pair.type_ids)[0] for pair in pairs])
    scores = scores if activation == "Identity" else 1 / (1 + np.exp(-scores))
    body = {
        "model": "m",
        "query": "which?",
        "documents": [*documents[:-1], {"text": documents[-1]}],
    }
    with Server(folder, ranks=2) as server:
        results = call(server, "POST", "/v1/rerank", body)[1]["results"]
        assert_close([each["relevance_score"] for each in results], np.sort(scores)[::-1])
        assert_close(scores[[each["index"] for each in results]], np.sort(scores)[::-1])
        (best,) = call(server, "POST", "/v1/rerank", body | {"top_n": 1, "return_documents": True})[
            1
        ]["results"]
        assert best["document"]["text"] == documents[scores.argmax()]
