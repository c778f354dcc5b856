"""Exports pretrained models to ONNX. Run it through export_models.sh."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from export_decoders import DECODERS

TOKENS = {0: "batch", 1: "sequence"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


class Wrapper(torch.nn.Module):
    """Gives a Transformers model positional inputs and a tuple of outputs."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs, self.fixed = model, inputs, outputs, fixed

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)), **self.fixed)
        return tuple(result[name] for name in self.outputs)


def exporter(
    kind: Any,
    repository: str,
    inputs: dict[str, tuple[torch.Tensor, dict[int, str]]],
    outputs: list[str],
    dynamo: bool = False,
    **fixed: Any,
) -> Callable[[Path], None]:
    """`inputs` has a sample and the open axes of each."""

    def export(path: Path) -> None:
        model = kind.from_pretrained(repository, attn_implementation="eager")
        axes = {name: open_axes for name, (_, open_axes) in inputs.items()}
        shapes = {"dynamic_shapes": (tuple(axes.values()),), "external_data": False}
        torch.onnx.export(
            Wrapper(model, list(inputs), outputs, **fixed).eval(),
            tuple(sample for sample, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=outputs,
            opset_version=18 if dynamo else 17,
            dynamo=dynamo,
            **(shapes if dynamo else {"dynamic_axes": axes}),
        )

    return export


def ids(length: int) -> torch.Tensor:
    return torch.randint(1000, 2000, (2, length))


# With no padding in the sample, tracing would drop the mask.
MASK = (torch.arange(16) < torch.tensor([[16], [9]])).long()
TEXT = {"input_ids": (ids(16), TOKENS), "attention_mask": (MASK, TOKENS)}
TARGET = {"decoder_input_ids": (ids(5), {0: "batch", 1: "target_length"})}
PIXELS = torch.randn(1, 3, 224, 224)
BERT = (
    transformers.AutoModel,
    "google-bert/bert-base-uncased",
    TEXT,
    ["last_hidden_state", "pooler_output"],
)
CLASSIFIER = transformers.AutoModelForImageClassification

EXPORTS = {
    "bert-base": exporter(*BERT),
    "bert-dynamo": exporter(*BERT, dynamo=True),
    "resnet-50": exporter(
        CLASSIFIER, "microsoft/resnet-50", {"pixel_values": (PIXELS, IMAGE)}, ["logits"]
    ),
    "vit-base": exporter(
        CLASSIFIER,
        "google/vit-base-patch16-224",
        {"pixel_values": (PIXELS, {0: "batch"})},
        ["logits"],
    ),
    "gpt2": exporter(
        transformers.AutoModelForCausalLM,
        "openai-community/gpt2",
        TEXT,
        ["logits"],
        use_cache=False,
    ),
    "t5-small": exporter(
        transformers.AutoModelForSeq2SeqLM,
        "google-t5/t5-small",
        TEXT | TARGET,
        ["logits"],
        use_cache=False,
    ),
    "whisper-tiny": exporter(
        transformers.AutoModelForSpeechSeq2Seq,
        "openai/whisper-tiny",
        {"input_features": (torch.randn(2, 80, 3000), {0: "batch"})} | TARGET,
        ["logits"],
        dynamo=True,
        use_cache=False,
    ),
    "detr": exporter(
        transformers.AutoModelForObjectDetection,
        "facebook/detr-resnet-50",
        {"pixel_values": (PIXELS, IMAGE)},
        ["logits", "pred_boxes"],
    ),
    **DECODERS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=list(EXPORTS))
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    print(f"exporting {arguments.name}", file=sys.stderr)
    partial = arguments.path.with_suffix(".partial")
    EXPORTS[arguments.name](partial)
    partial.rename(arguments.path)


if __name__ == "__main__":
    main()
