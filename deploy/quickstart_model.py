"""Prints the paths of the quickstart's model and tokenizer, one a line.

They are MiniLM's, from the Hugging Face Hub. Offline, a stand-in with the same inputs and output
is generated in the given folder.
"""

import argparse
import logging
import re
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = Path(__file__).parent.parent / "examples" / "sentences.txt"
WIDTH = 384


def generate_tokenizer(path: Path) -> int:
    """Returns the size of its vocabulary."""
    words = ["[UNK]", *sorted(set(re.findall(r"\w+", SENTENCES.read_text().lower())))]
    tokenizer = Tokenizer(
        models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="[UNK]")
    )
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path))
    return len(words)


def generate_model(path: Path, vocabulary: int) -> None:
    """Random word vectors and six residual layers: sentences that share words come out close."""
    random = np.random.default_rng(0)
    weights = {"words": random.normal(size=(vocabulary, WIDTH))}
    nodes = [helper.make_node("Gather", ["words", "input_ids"], ["h0"], "embed")]
    for i in range(6):
        weights[f"up{i}"] = random.normal(scale=0.02, size=(WIDTH, 4 * WIDTH))
        weights[f"down{i}"] = random.normal(scale=0.02, size=(4 * WIDTH, WIDTH))
        result = "last_hidden_state" if i == 5 else f"h{i + 1}"
        nodes += [
            helper.make_node("MatMul", [f"h{i}", f"up{i}"], [f"wide{i}"], f"layer{i}/up"),
            helper.make_node("Tanh", [f"wide{i}"], [f"bent{i}"], f"layer{i}/tanh"),
            helper.make_node("MatMul", [f"bent{i}", f"down{i}"], [f"narrow{i}"], f"layer{i}/down"),
            helper.make_node("Add", [f"h{i}", f"narrow{i}"], [result], f"layer{i}/add"),
        ]
    tokens = ["batch_size", "sequence_length"]
    graph = helper.make_graph(
        nodes,
        "stand-in",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, tokens)
            for name in ("input_ids", "attention_mask", "token_type_ids")
        ],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [*tokens, WIDTH])],
        [numpy_helper.from_array(array.astype("f4"), name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json"))
    except Exception as error:  # Each HTTP library under the Hub's client has errors of its own.
        print(
            f"Offline: cannot download {REPOSITORY} ({type(error).__name__}).\n"
            "Using a generated model instead, which knows only which words sentences share.",
            file=sys.stderr,
        )
        model, tokenizer = folder / "generated.onnx", folder / "tokenizer.json"
        generate_model(model, generate_tokenizer(tokenizer))
    print(model, tokenizer, sep="\n")


if __name__ == "__main__":
    main()
