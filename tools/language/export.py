"""export.py FOLDER NAME: makes FOLDER/NAME as its exporter leaves it.

A name is MODEL-FORM. The model is one of PRETRAINED, or of FAMILIES, which get small random
weights. The form is `optimum`, or a precision of Microsoft's builder: int4, int8, fp16 or fp32.
With `_pruned` after that, the builder makes only the last token's logits.
The form `encoder` is a sentence model's repository, with Optimum's export in onnx/.
"""

import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, list_repo_files

PRETRAINED = {
    "smollm2_135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2_360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2_1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "gpt2": "openai-community/gpt2",
    "flan_t5_small": "google/flan-t5-small",
    "flan_t5_base": "google/flan-t5-base",
    "whisper_tiny": "openai/whisper-tiny",
    "whisper_base": "openai/whisper-base",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "e5": "intfloat/e5-small-v2",
    "marco": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
SMALL = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 192,  # Half the vocabulary would pass for it in Phi 3's joined matrix.
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [4.0] * 16}
QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_type": "default", "mrope_section": [3, 3, 2]},
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "mistral": {"sliding_window": 24},
    "gemma": {"head_dim": 32},
    "gemma2": {"head_dim": 32, "sliding_window": 24},
    "granite": {"attention_multiplier": 0.1, "logits_scaling": 2.0, "residual_multiplier": 0.5},
    "phi": {"num_key_value_heads": 4},
    "gpt_oss": {"head_dim": 32, "sliding_window": 24, "num_local_experts": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False},
    "lfm2_moe": {
        "layer_types": ["conv", "full_attention"] * 2,
        "num_dense_layers": 1,
        "num_experts": 8,
        "moe_intermediate_size": 64,
    },
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": QWEN3_5
    | {"num_experts": 16, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64},
    "bart": {
        "encoder_layers": 3,
        "decoder_layers": 3,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 192,
        "decoder_ffn_dim": 192,
        "init_std": 0.3,
    },
    "phi3": {"original_max_position_embeddings": 128, "rope_scaling": LONG_ROPE},
}


def download(repository: str) -> str:
    """Its folder in the cache, with the weights, the tokenizer and the settings."""
    for name in list_repo_files(repository):
        if re.fullmatch(r"(\d_\w+/)?[^/]+\.(json|txt|safetensors)", name):
            hf_hub_download(repository, name)
    return str(Path(hf_hub_download(repository, "config.json")).parent)


def published_experts(model: Any) -> dict[str, Any]:
    """GPT-OSS is published in MXFP4, and the builder quantises only from that."""
    tensors = {}
    for name, weight in model.named_parameters():
        if model.config.model_type == "gpt_oss" and weight.dim() == 3:
            blocks = (weight.shape[0], weight.shape[2], weight.shape[1] // 32)
            tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.randint(121, 123, blocks, dtype=torch.uint8)
    return tensors


def save_random(family: str, folder: Path) -> None:
    torch.manual_seed(0)
    sizes, kind = SMALL | FAMILIES[family], "Seq2SeqLM" if family == "bart" else "CausalLM"
    if family.startswith("qwen3_5"):  # It is published with a vision tower, which is not exported.
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 128}
        sizes, kind = {"text_config": sizes, "vision_config": vision}, "ImageTextToText"
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or name.endswith("bias"):  # Constants would hide faults.
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, state_dict=model.state_dict() | published_experts(model))
    transformers.AutoTokenizer.from_pretrained(PRETRAINED["smollm2_135m"]).save_pretrained(folder)


def export(name: str, output: Path, scratch: Path) -> None:
    model, form = name.rsplit("-", 1)
    if model in PRETRAINED:
        source = download(PRETRAINED[model])
    else:
        source = str(scratch / "source")
        save_random(model, Path(source))
    if form in ("optimum", "encoder"):
        from optimum.exporters.onnx import main_export

        task = "text-generation-with-past"
        if model.startswith("whisper"):
            task = "automatic-speech-recognition-with-past"
        elif transformers.AutoConfig.from_pretrained(source).is_encoder_decoder:
            task = "text2text-generation-with-past"
        if form == "encoder":
            output = shutil.copytree(source, output) / "onnx"
            task = "text-classification" if model == "marco" else "feature-extraction"
        main_export(source, output, task=task, do_validation=False, library_name="transformers")
        return
    sys.argv = ["builder", "-i", source, "-o", str(output), "-p", form[:4], "-e", "cpu"]
    sys.argv += ["-c", str(scratch / "cache")]
    sys.argv += ["--extra_options", "prune_lm_head=true"] if form.endswith("_pruned") else []
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


def main() -> None:
    folder, name = Path(sys.argv[1]), sys.argv[2]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        export(name, Path(scratch) / name, Path(scratch))
        shutil.move(Path(scratch) / name, folder / name)


if __name__ == "__main__":
    main()
