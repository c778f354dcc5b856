"""A generated 4-bit mixture of experts of 1.8 GiB, with 16 streams.

On 2 ranks against onnxruntime-genai on two threads; then on 4 ranks with small budgets. Exits with
1 if a target is missed.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from compare import over, take_turns
from fused_decoders import FusedDecoder
from language import sides
from server import Server
from targets import Targets

PROMPT, NEW, STREAMS = 128, 48, 16
AS_GPT_OSS = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 7.0}
MODEL = FusedDecoder(
    layers=15,
    heads=16,
    cache_heads=4,
    size=64,
    inner=1024,
    vocabulary=8192,
    bits=4,
    bias=False,
    accuracy_level=4,
    turned_pairs=32,
    pruned=True,
    experts=64,
    chosen=4,
    mixing=AS_GPT_OSS,
)
RANDOM = random.Random(0)


def save(folder: Path) -> int:
    """Returns its size."""
    decoder = {
        "filename": "model.onnx",
        "head_size": MODEL.size,
        "hidden_size": MODEL.heads * MODEL.size,
        "num_attention_heads": MODEL.heads,
        "num_key_value_heads": MODEL.cache_heads,
        "num_hidden_layers": MODEL.layers,
    }
    model = {"type": "llama", "vocab_size": MODEL.vocabulary, "context_length": MODEL.positions}
    model |= {"eos_token_id": 2, "pad_token_id": 0, "decoder": decoder}
    config = {"model": model, "search": {"past_present_share_buffer": True}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return MODEL.save(folder / "model.onnx").stat().st_size


def pace(side: sides.Side, length: int = PROMPT, new: int = NEW) -> float:
    prompts = [RANDOM.choices(range(3, MODEL.vocabulary), k=length) for _ in range(STREAMS)]
    return STREAMS * new / side(prompts, new).last


def measure(folder: Path, rounds: int, targets: Targets) -> None:
    size, options = save(folder), ["--threads", 1, "--max-context", 256]
    with sides.genai(folder) as genai, Server(folder, *options, ranks=2) as server:
        ours, theirs = sides.stagepipe(server.address), genai(0)
        for side in (ours, theirs):
            pace(side, 8, 2)
        figures = take_turns({"ours": lambda: pace(ours), "genai": lambda: pace(theirs)}, rounds)
    for name, rates in figures.items():
        targets.show(f"  {name}", rates, "tokens/s")
    targets.at_least("16 streams, over onnxruntime-genai", over(figures, "ours", "genai"), 1.4)

    with Server(folder, *options, "--memory", int(0.39 * size), ranks=4) as server:
        pace(sides.stagepipe(server.address), PROMPT, 4)
        peaks = [rank["peak_rss_bytes"] / rank["estimated_bytes"] for rank in server.ranks()]
    targets.at_most("on 4 ranks of 0.39 its size: peak, over estimate", [max(peaks)], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args().rounds, targets)
    targets.finish()


if __name__ == "__main__":
    main()
