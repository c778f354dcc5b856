"""Text through OpenAI's routes, on 2 ranks: chat beside the raw route, and embedding beside
sentence-transformers and fastembed. Exits with 1 if a target is missed.
"""

import argparse
import base64
import http.client
import json
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from exports import language_model, language_peer
from server import ROOT, Server
from streams import events, streamed_tokens
from targets import Targets

STREAMS, NEW_TOKENS = 16, 64
QUESTION = "List forty cities, with their countries and how many people live there. ({})"
TURN = "<|im_start|>system\nBe exact.<|im_end|>\n"
TURN += "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CITY = {"city": {"type": "string"}, "country": {"type": "string"}, "people": {"type": "integer"}}
BOUNDED: dict[str, Any] = {**CITY, "city": {"type": "string", "minLength": 1, "maxLength": 200}}


def form_of(city: dict[str, Any]) -> dict[str, Any]:
    schema = {
        "type": "array",
        "minItems": 40,
        "items": {"properties": city, "required": list(city)},
    }
    return {"type": "json_schema", "json_schema": {"name": "cities", "schema": schema}}


def post(server: Server, path: str, request: Any) -> Any:
    connection = http.client.HTTPConnection(server.address)
    connection.request("POST", path, json.dumps(request))
    return json.load(connection.getresponse())


def chat(name: str, rounds: int, targets: Targets) -> None:
    with Server(language_model(name), "--no-prefix-cache", ranks=2) as server:
        questions = [QUESTION.format(index) for index in range(STREAMS)]
        prompts = [
            post(server, "/tokenize", {"prompt": TURN.format(text)})["tokens"] for text in questions
        ]

        def through_chat(index: int, **options: Any) -> None:
            turns = {"system": "Be exact.", "user": questions[index]}
            request = {
                "messages": [{"role": role, "content": text} for role, text in turns.items()]
            }
            options |= {
                "max_tokens": NEW_TOKENS,
                "temperature": 0,
                "stream": True,
                "stream_options": {"include_usage": True},
            }
            *_, last = events(server.address, "/v1/chat/completions", request | options)
            assert last["usage"]["total_tokens"] == len(prompts[index]) + NEW_TOKENS

        sides: dict[str, Callable[[int], object]] = {
            "raw": lambda index: streamed_tokens(server.address, prompts[index], NEW_TOKENS),
            "chat": lambda index: through_chat(index, ignore_eos=True),
            "schema": lambda index: through_chat(index, response_format=form_of(CITY)),
            "bounded": lambda index: through_chat(index, response_format=form_of(BOUNDED)),
        }
        rates: dict[str, list[float]] = {side: [] for side in sides}
        for turn in range(rounds + 1):  # The first warms up.
            for side in np.roll(list(sides), turn):
                start = time.perf_counter()
                with ThreadPoolExecutor(STREAMS) as pool:
                    list(pool.map(sides[side], range(STREAMS)))
                rates[side] += [STREAMS * NEW_TOKENS / (time.perf_counter() - start)] * (turn > 0)
    targets.show("the raw route's tokens a second", rates["raw"])
    targets.at_least("chat, over the raw route", list(np.divide(rates["chat"], rates["raw"])), 0.97)
    targets.at_least("under a schema", list(np.divide(rates["schema"], rates["raw"])), 0.9)
    targets.at_least("with a maxLength", list(np.divide(rates["bounded"], rates["raw"])), 0.9)


def mixed_texts(count: int) -> list[str]:
    """Runs of the licence's words: 20 at the median, and from 3 to 180."""
    words = re.findall(r"[A-Za-z,.]+", (ROOT / "LICENSE").read_text())
    pick = random.Random(0)
    lengths = (min(max(round(pick.lognormvariate(3, 0.8)), 3), 180) for _ in range(count))
    return [" ".join(words[pick.randrange(len(words) - length) :][:length]) for length in lengths]


def embedding(count: int, rounds: int, targets: Targets) -> None:
    folder, texts = language_model("minilm-encoder"), mixed_texts(count)
    with (
        language_peer("sentence", "sentence-transformers", folder) as torch_peer,
        language_peer("sentence", "fastembed", folder) as onnx_peer,
        Server(folder, ranks=2) as server,
    ):

        def ours(request: Any) -> Any:
            start = time.perf_counter()
            reply = post(
                server, "/v1/embeddings", {"input": request["texts"], "encoding_format": "base64"}
            )
            vectors = [
                np.frombuffer(base64.b64decode(each["embedding"]), "f4") for each in reply["data"]
            ]
            return {"vectors": vectors, "seconds": time.perf_counter() - start}

        def best_batch(side: Callable[[Any], Any]) -> int:
            side({"texts": texts[:50], "batch": 8})
            return min(
                (4, 8, 16, 32),
                key=lambda size: side({"texts": texts[:400], "batch": size})["seconds"],
            )

        sides = {"ours": ours, "sentence-transformers": torch_peer, "fastembed": onnx_peer}
        ours({"texts": texts[:400]})
        batches = {name: best_batch(side) for name, side in sides.items() if side is not ours}
        print(f"the peers' best batch sizes: {batches}")
        rates: dict[str, list[float]] = {name: [] for name in sides}
        for turn in range(rounds):
            answers = {
                name: sides[name]({"texts": texts, "batch": batches.get(name)})
                for name in np.roll(list(sides), turn)
            }
            for name, answer in answers.items():
                np.testing.assert_allclose(answer["vectors"], answers["ours"]["vectors"], atol=1e-4)
                rates[name].append(count / answer["seconds"])
    for name, figures in rates.items():
        targets.show(f"{name}: texts a second", figures)
    best = np.maximum(rates["sentence-transformers"], rates["fastembed"])
    targets.at_least("embedding, over the faster peer", list(rates["ours"] / best), 1.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m-int4")
    parser.add_argument("--chat-rounds", type=int, default=9)
    parser.add_argument("--embedding-rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, default=5000)
    arguments = parser.parse_args()
    targets = Targets()
    if arguments.chat_rounds:
        chat(arguments.model, arguments.chat_rounds, targets)
    if arguments.embedding_rounds:
        embedding(arguments.texts, arguments.embedding_rounds, targets)
    targets.finish()


if __name__ == "__main__":
    main()
