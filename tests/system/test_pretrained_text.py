"""Text through pretrained models: against sentence-transformers, and with stock clients."""

import json
import subprocess

import jsonschema
import numpy as np
import pytest

from exports import language_model, language_peer
from generating import assert_within_estimates
from harness import call, concurrently, stagepipe
from odd_texts import odd_texts
from schemas import SCHEMAS
from server import ROOT, Server
from text_models import client_of, user
from zoo import download

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

SENTENCES = (ROOT / "examples" / "sentences.txt").read_text().splitlines()
TEXTS = [
    *SENTENCES,
    "",
    "  spaces  ",
    " ".join(SENTENCES * 6),
    *(text[:200] for text in odd_texts(40, 0, [])),
]
QUESTION = "What is the capital of France?"


def folder_of(name):
    download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    return language_model(name)


@pytest.mark.parametrize("name", ["minilm", "mpnet", "e5"])
def test_vectors_equal_those_of_sentence_transformers(name):
    folder = folder_of(f"{name}-encoder")
    with (
        language_peer("sentence", "sentence-transformers", folder) as peer,
        Server(folder, ranks=2) as server,
    ):
        ours = [
            each.embedding
            for each in client_of(server).embeddings.create(model="m", input=TEXTS).data
        ]
        difference = np.abs(np.array(ours) - peer({"texts": TEXTS})["vectors"]).max()
        print(f"{name}: the largest difference is {difference:.1e}")
        assert difference < 1e-4
        assert_within_estimates(server)
        status, reply = call(server, "POST", "/v1/embeddings", {"input": "cat " * 598})
        assert (status, "600 tokens, and the model has 512" in reply["error"]["message"]) == (
            400,
            True,
        )


def test_scores_equal_those_of_sentence_transformers():
    folder = folder_of("marco-encoder")
    body = {"query": SENTENCES[0], "documents": [text for text in TEXTS if text]}
    with (
        language_peer("sentence", "cross-encoder", folder) as peer,
        Server(folder, ranks=2) as server,
    ):
        results = sorted(
            call(server, "POST", "/v1/rerank", body)[1]["results"], key=lambda each: each["index"]
        )
        difference = np.abs(
            np.array([each["relevance_score"] for each in results]) - peer(body)["vectors"]
        ).max()
    print(f"marco: the largest difference is {difference:.1e}")
    assert difference < 1e-4


def test_smollm2_chats_as_it_was_exported():
    said = stagepipe("chat", folder_of("smollm2_135m-int4"), input=QUESTION, ranks=2)
    assert "Paris" in said.stdout
    assert "cut short" not in said.stderr


def test_smollm2_with_tools_and_schemas():
    subprocess.run([ROOT / "tests" / "tools.sh"], check=True)
    template = "--chat-template", ROOT / "examples" / "tools_template.jinja"
    with (
        Server(folder_of("smollm2_135m-int4"), *template, ranks=2) as server,
        Server(folder_of("minilm-encoder")) as encoder,
    ):
        words = [ROOT / ".toolchain-test/bin/python", ROOT / "tests/system/langchain_user.py"]
        seen = json.loads(
            subprocess.check_output([*words, server.url + "/v1", encoder.url + "/v1", QUESTION])
        )
        reply = client_of(server).chat.completions.create(model="m", messages=user(QUESTION))
        assert seen["streamed"] == seen["whole"] == reply.choices[0].message.content
        assert seen["call"]["args"] == seen["parsed"] == {"city": "Oslo"}

        def finished(schema):
            form = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
            options = {
                "response_format": form,
                "n": 20,
                "seed": 1,
                "temperature": 1,
                "max_tokens": 80,
            }
            reply = client_of(server).chat.completions.create(
                model="m", messages=user("Give an example, in JSON."), **options
            )
            whole = [c.message.content for c in reply.choices if c.finish_reason == "stop"]
            for text in whole:
                jsonschema.validate(json.loads(text), schema)
            return len(whole)

        count = sum(concurrently(finished, SCHEMAS, 2))
        print(f"{count} of 200 answers ended by themselves")
        assert count > 100
