"""Makes a PyTorch module fast on a CPU, in float32 and without a compiler."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module


class PackedLinear(Module):
    """oneDNN with weights packed once, as Inductor's freezing has it.

    `Linear` calls MKL, which packs at every call and keeps its best kernels for Intel's CPUs.
    """

    def __init__(self, linear: Any, rows: int) -> None:
        super().__init__()
        packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), rows)
        self.register_buffer("weight", packed)
        self.register_buffer("bias", linear.bias.detach().clone())

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, "none", [], "")


def pack_linears(module: Module, sample: tuple[Tensor, ...]) -> None:
    rows: dict[Module, int] = {}

    def record(linear: Module, inputs: tuple[Tensor, ...]) -> None:
        rows[linear] = inputs[0].shape[:-1].numel()

    for part in module.modules():
        if isinstance(part, Linear):
            part.register_forward_pre_hook(record)
    module(*sample)
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if child in rows:
                # The tracer cannot record this operator's list of scalars.
                setattr(parent, name, torch.jit.script(PackedLinear(child, rows[child])))


def tuned(module: Module, sample: tuple[Tensor, ...]) -> Module:
    """Consumes `module`. The result takes only inputs shaped like `sample`.

    Freezing takes Python out of the layers, folds batch norms into convolutions, and keeps those
    in oneDNN's layout.
    """
    with torch.no_grad():
        pack_linears(module.eval(), sample)
        traced = torch.jit.trace(module.eval(), sample, check_trace=False)
        return torch.jit.optimize_for_inference(traced)
