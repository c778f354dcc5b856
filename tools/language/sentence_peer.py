"""sentence_peer.py KIND FOLDER: answers each line of JSON with one, on two threads.

KIND is sentence-transformers or fastembed, which take `texts` and perhaps a `batch` size; or
cross-encoder, which takes a `query` and `documents`. An answer has `vectors` and `seconds`.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def load(kind: str, folder: str) -> Callable[[Any], Any]:
    if kind == "fastembed":
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        TextEmbedding.add_custom_model(
            "local", PoolingType.MEAN, True, ModelSource(hf="local"), 384
        )
        fast = TextEmbedding("local", threads=2, specific_model_path=folder)

        def in_order_of_length(request: Any) -> Any:
            """It pads each batch to its longest text, and does not sort them itself."""
            order = np.argsort([len(text) for text in request["texts"]])
            texts = [request["texts"][index] for index in order]
            return np.array(list(fast.embed(texts, request["batch"])))[np.argsort(order)]

        return in_order_of_length

    import sentence_transformers
    import torch

    torch.set_num_threads(2)
    if kind == "cross-encoder":
        cross = sentence_transformers.CrossEncoder(folder)
        return lambda ask: cross.predict([(ask["query"], text) for text in ask["documents"]])
    model = sentence_transformers.SentenceTransformer(folder)
    return lambda ask: model.encode(ask["texts"], batch_size=ask.get("batch", 32))


def main() -> None:
    answer = load(*sys.argv[1:])
    for line in sys.stdin:
        request = json.loads(line)
        start = time.perf_counter()
        vectors = answer(request)
        seconds = time.perf_counter() - start
        print(json.dumps({"vectors": vectors.tolist(), "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
