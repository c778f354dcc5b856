"""Embeds sentences through a running server, with NVIDIA's stock Triton client.

Shows which sentences are closest, and checks the answers against the unsplit model.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tritonclient.http as triton
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Tokenizer

Array = NDArray[Any]
TOLERANCE = 1e-4


def tokenize(tokenizer: CompiledTokenizer, sentence: str) -> dict[str, Array]:
    tokens = tokenizer.encode(sentence)
    return {
        "input_ids": np.array([tokens.ids], np.int64),
        "attention_mask": np.array([tokens.attention_mask], np.int64),
        "token_type_ids": np.array([tokens.type_ids], np.int64),
    }


def embed_all(url: str, name: str, requests: list[dict[str, Array]]) -> list[Array]:
    """Sends all requests at once, so that every stage has one to work on."""
    with triton.InferenceServerClient(url.removeprefix("http://"), concurrency=8) as client:
        pending = []
        for request in requests:
            inputs = [
                triton.InferInput(key, list(array.shape), "INT64").set_data_from_numpy(array)
                for key, array in request.items()
            ]
            pending.append(client.async_infer(name, inputs))
        return [reply.get_result().as_numpy("last_hidden_state") for reply in pending]


def show_closest(sentences: list[str], answers: list[Array]) -> None:
    vectors = np.array([answer[0].mean(axis=0) for answer in answers])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    width = max(map(len, sentences))
    print(f"{'sentence':{width}}  cosine  closest")
    for sentence, row in zip(sentences, similarity, strict=True):
        print(f"{sentence:{width}}  {row.max():6.2f}  {sentences[row.argmax()]}")


def largest_difference(
    model: Path, requests: list[dict[str, Array]], answers: list[Array]
) -> float:
    unsplit = onnxruntime.InferenceSession(model)
    differences = []
    for request, answer in zip(requests, answers, strict=True):
        (expected,) = unsplit.run(["last_hidden_state"], request)
        differences.append(np.abs(answer - expected).max() / np.abs(expected).max())
    return float(np.max(differences))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--name", required=True, help="the model's name on the server")
    parser.add_argument("--model", type=Path, required=True, help="the same model's file")
    parser.add_argument("--tokenizer", type=Path, required=True, help="its tokenizer.json")
    arguments = parser.parse_args()

    sentences = Path(__file__).with_suffix(".txt").read_text().splitlines()
    tokenizer = Tokenizer.from_file(str(arguments.tokenizer))
    tokenizer.padding = None
    compiled = tokenizer.compile()
    requests = [tokenize(compiled, sentence) for sentence in sentences]
    answers = embed_all(arguments.url, arguments.name, requests)
    show_closest(sentences, answers)

    difference = largest_difference(arguments.model, requests, answers)
    if not difference <= TOLERANCE:
        sys.exit(f"error: the answers differ from the unsplit model's by {difference:.1e}")
    print(f"\nAll {len(answers)} answers match the unsplit model in plain ONNX Runtime", end=" ")
    print(f"(largest difference {difference:.1e}; {TOLERANCE:.0e} allowed).")


if __name__ == "__main__":
    main()
