"""Real models against plain ONNX Runtime, under 16 concurrent clients with mixed sizes."""

import os
import subprocess

import numpy as np
import pytest

from harness import assert_same, concurrently, infer, unsplit
from server import ROOT, Server
from zoo import download, exported


def tokens(random, with_types):
    rows, length = random.integers(1, 4), random.choice([1, 7, 16, 33, 128, 200])
    ids = random.integers(1000, 30000, (rows, length))
    mask = (np.arange(length) < random.integers(1, length + 1, (rows, 1))).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask} | (
        {"token_type_ids": 1 - mask} if with_types else {}
    )


def image(random):
    shape = (random.integers(1, 3), 3, *random.choice([97, 160, 224, 256], 2))
    return {"pixel_values": random.normal(size=shape).astype(np.float32)}


MODELS = {
    "minilm": (
        lambda: download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        lambda random: tokens(random, True),
    ),
    "bert-base": (lambda: exported("bert-base"), lambda random: tokens(random, False)),
    "resnet-50": (lambda: exported("resnet-50"), image),
}


@pytest.fixture(
    scope="module",
    params=[
        "minilm",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("bert-base", "resnet-50")),
    ],
)
def case(request):
    find_model, make_inputs = MODELS[request.param]
    model = find_model()
    oracle = unsplit(model)
    requests = [make_inputs(np.random.default_rng(seed)) for seed in range(48)]
    return model, requests, [oracle(inputs) for inputs in requests]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_answers_match_plain_onnxruntime(case, ranks):
    model, requests, expected = case
    with Server(model, ranks=ranks, plain=ranks % 2 == 1) as server:
        assert all(stage["node_count"] > 0 for stage in server.get("/api/v1/plan")["stages"])
        answers = concurrently(lambda inputs: infer(server, inputs), requests, 16)
    for answer, wanted in zip(answers, expected, strict=True):
        assert_same(answer, wanted)


@pytest.mark.timeout(900)  # On a new machine, it installs an exporter.
@pytest.mark.parametrize("offline", [False, True])
def test_the_quickstart_does_the_main_job(tmp_path, offline):
    if not offline:
        download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    environment = os.environ | (
        {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)} if offline else {}
    )
    result = subprocess.run(
        [ROOT / "deploy" / "quickstart.sh"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert ("Offline" in result.stderr) == offline
    assert "decoding is packed" in result.stderr
    for words in (
        "on 3 ranks, balanced by time",
        "All 6 answers match",
        "pool hits",
        "tokens a second",
        "serve your-model.onnx",
    ):
        assert words in result.stdout
    if not offline:
        (line,) = (line for line in result.stdout.splitlines() if line.startswith("The cat"))
        assert line.endswith("A kitten naps on the couch.")
        assert "Paris" in result.stdout
