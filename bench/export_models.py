"""Exports pretrained BERT-base and ResNet-50 to ONNX. Run it through export_models.sh."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

OPSET = 17


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(
            "google-bert/bert-base-uncased", attn_implementation="eager"
        )

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.model(input_ids=ids, attention_mask=mask)
        return result.last_hidden_state, result.pooler_output


class ResNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(
            "microsoft/resnet-50"
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixels).logits


def export_bert(path: Path) -> None:
    ids = torch.randint(1000, 2000, (2, 16))
    mask = torch.ones_like(ids)
    mask[1, 9:] = 0  # With no padding in the sample, tracing would drop the mask.
    tokens = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        Bert().eval(),
        (ids, mask),
        str(path),
        input_names=["input_ids", "attention_mask"],
        output_names=["last_hidden_state", "pooler_output"],
        dynamic_axes={
            "input_ids": tokens,
            "attention_mask": tokens,
            "last_hidden_state": tokens,
            "pooler_output": {0: "batch"},
        },
        opset_version=OPSET,
        dynamo=False,
    )


def export_resnet(path: Path) -> None:
    torch.onnx.export(
        ResNet().eval(),
        (torch.randn(1, 3, 224, 224),),
        str(path),
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={
            "pixel_values": {0: "batch", 2: "height", 3: "width"},
            "logits": {0: "batch"},
        },
        opset_version=OPSET,
        dynamo=False,
    )


EXPORTS: dict[str, Callable[[Path], None]] = {"bert-base": export_bert, "resnet-50": export_resnet}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, export in EXPORTS.items():
        path = folder / f"{name}.onnx"
        if not path.exists():
            print(f"exporting {name}", file=sys.stderr)
            partial = path.with_suffix(".partial")
            export(partial)
            partial.rename(path)
        print(path)


if __name__ == "__main__":
    main()
