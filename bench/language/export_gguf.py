"""Writes SmolLM2 as float32 GGUF. Run it through llama_cpp.sh."""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

Weights = dict[str, NDArray[Any]]


def add_llama(writer: Any, config: Any, weights: Weights) -> None:
    size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(size)
    writer.add_tokenizer_pre("smollm")
    for name, array in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where Transformers rotates a head's two halves.
            halves = array.reshape(-1, 2, size // 2, array.shape[1])
            weights[name] = halves.swapaxes(1, 2).reshape(array.shape)
    add_weights(writer, gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"], weights)


def add_weights(writer: Any, architecture: Any, layers: int, weights: Weights) -> None:
    writer.add_block_count(layers)
    names = gguf.get_tensor_name_map(architecture, layers)
    for name, array in weights.items():
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")),
            np.ascontiguousarray(array, np.float32),
        )


def add_vocabulary(writer: Any, config: Any, tokenizer: Any) -> None:
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(sorted(ids, key=ids.get))
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(ids))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(arguments.repository, name))

    config = json.loads(fetch("config.json").read_bytes())
    partial = arguments.path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, config["model_type"])
    add_llama(writer, config, load_file(fetch("model.safetensors")))
    add_vocabulary(writer, config, json.loads(fetch("tokenizer.json").read_bytes()))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(arguments.path)


if __name__ == "__main__":
    main()
