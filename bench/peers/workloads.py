"""The models and requests that stagepipe and its peers are measured on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exports import exported


@dataclass(frozen=True)
class Workload:
    export: str
    """The model's name in export_models.py."""
    inputs: Callable[[], dict[str, NDArray[Any]]]
    """One request, the same at every call."""
    options: list[str]
    """What makes stagepipe plan for that request."""
    cut: list[str]
    """The values that cross the layer boundary nearest to half of the work."""

    def model(self) -> Path:
        return exported(self.export)


def tokens(count: int) -> dict[str, NDArray[Any]]:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, count))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def image() -> dict[str, NDArray[Any]]:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def bert(count: int) -> Workload:
    hidden = "/model/encoder/layer.5/output/LayerNorm/LayerNormalization_output_0"
    mask = "/model/Where_1_output_0"
    options = ["--dim", f"sequence={count}"]
    return Workload("bert-base", partial(tokens, count), options, [hidden, mask])


def classifier(export: str, *cut: str) -> Workload:
    return Workload(export, image, ["--shape", "pixel_values=1x3x224x224"], list(cut))


WORKLOADS = {
    "bert-128": bert(128),
    "bert-16": bert(16),
    "vit": classifier(
        "vit-base", "/model/vit/layers.5/Add_1_output_0", "/model/vit/Where_1_output_0"
    ),
    "resnet": classifier(
        "resnet-50", "/model/resnet/encoder/stages.2/layers.0/activation/Relu_output_0"
    ),
}
