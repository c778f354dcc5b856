"""The models of export_models.py in PyTorch, cut where workloads.py cuts their exports."""

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import Module, ModuleList, Sequential

CLASSIFIER = transformers.AutoModelForImageClassification


class BertFirst(Module):
    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.embeddings, self.layers = bert.embeddings, ModuleList(bert.encoder.layer[:6])

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.embeddings(ids)
        bias = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        for layer in self.layers:
            hidden = layer(hidden, bias)
        return hidden, bias


class BertSecond(Module):
    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.layers, self.pooler = ModuleList(bert.encoder.layer[6:]), bert.pooler

    def forward(self, hidden: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            hidden = layer(hidden, bias)
        return hidden, self.pooler(hidden)


class FirstToken(Module):
    def forward(self, hidden: Tensor) -> Tensor:
        return hidden[:, 0]


def bert() -> tuple[Module, Module]:
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    return BertFirst(model), BertSecond(model)


def vit() -> tuple[Module, Module]:
    model = CLASSIFIER.from_pretrained("google/vit-base-patch16-224")
    body = model.vit
    return (
        Sequential(body.embeddings, *body.layers[:6]),
        Sequential(*body.layers[6:], body.layernorm, FirstToken(), model.classifier),
    )


def resnet() -> tuple[Module, Module]:
    model = CLASSIFIER.from_pretrained("microsoft/resnet-50")
    body = model.resnet
    blocks = [block for stage in body.encoder.stages for block in stage.layers]
    return (
        Sequential(body.embedder, *blocks[:8]),
        Sequential(*blocks[8:], body.pooler, model.classifier),
    )


HALVES = {"bert-base": bert, "vit-base": vit, "resnet-50": resnet}
