"""Exports pretrained decoders with a key-value cache, named and shaped as Optimum's are.

Each takes an empty past, any number of new tokens, and rows that are padded on the left.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

NEW = {0: "batch_size", 1: "sequence_length"}
TOTAL = "past_sequence_length + sequence_length"


class Step(torch.nn.Module):
    """A language model with flat inputs. Without `position_ids`, it counts along the mask."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = dict(zip(self.names, tensors, strict=True))
        ids, mask = given.pop("input_ids"), given.pop("attention_mask")
        positions = given.pop("position_ids", None)
        past = list(given.values())
        start = past[0].shape[2] if past else 0
        if positions is None:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, start:]

        # Transformers' own mask takes shortcuts that tracing would freeze at the sample's sizes.
        columns = torch.arange(start + ids.shape[1])
        visible = (columns <= columns[start:, None]) & (mask[:, None, None, :] != 0)
        cache = Cache(past)
        logits = self.model(
            input_ids=ids,
            attention_mask=torch.where(visible, 0.0, torch.finfo(torch.float32).min),
            position_ids=positions,
            past_key_values=cache,
        ).logits
        return logits, *cache.present


class Cache(transformers.DynamicCache):
    """Traces to one Concat a tensor. With no `past` at all, it traces to nothing."""

    def __init__(self, past: list[torch.Tensor]) -> None:
        super().__init__()
        self.past = past
        self.present: list[torch.Tensor] = []

    def update(
        self, key: torch.Tensor, value: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.past:
            key = torch.cat([self.past[2 * layer], key], 2)
            value = torch.cat([self.past[2 * layer + 1], value], 2)
        self.present += [key, value]
        return key, value


def trace(model: Any, positions: bool, past: bool) -> onnx.ModelProto:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    caches = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    start, new = 5 if past else 0, 7
    inputs = {
        "input_ids": (torch.ones(2, new).long(), NEW),
        "attention_mask": (torch.ones(2, start + new).long(), NEW | {1: TOTAL}),
    }
    if positions:
        inputs["position_ids"] = (torch.arange(start, start + new).repeat(2, 1), NEW)
    for name in caches if past else []:
        axes = {0: "batch_size", 2: "past_sequence_length"}
        inputs[f"past_key_values.{name}"] = (torch.zeros(2, heads, start, size), axes)
    outputs = {"logits": [*NEW.values(), config.vocab_size]}
    outputs |= {f"present.{name}": ["batch_size", heads, TOTAL, size] for name in caches}

    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(
            Step(model, list(inputs)).eval(),
            tuple(sample for sample, _ in inputs.values()),
            f"{folder}/step.onnx",
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
            opset_version=17,
            dynamo=False,
        )
        result = onnx.load(f"{folder}/step.onnx")
    del result.graph.output[:]
    result.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in outputs.items()
    )
    return result


def merge(with_past: onnx.ModelProto, without_past: onnx.ModelProto) -> None:
    """Makes `with_past` one If on use_cache_branch, whose branches share the outer weights."""
    graph = with_past.graph

    def content(tensor: onnx.TensorProto) -> tuple[int, tuple[int, ...], bytes]:
        return tensor.data_type, tuple(tensor.dims), tensor.raw_data

    # The exporter numbers the weights that it has folded, differently each time.
    shared = {content(tensor): tensor.name for tensor in graph.initializer}
    renamed = {tensor.name: shared[content(tensor)] for tensor in without_past.graph.initializer}
    for node in without_past.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    choice = onnx.helper.make_node(
        "If",
        ["use_cache_branch"],
        [output.name for output in graph.output],
        name="optimum::if",
        then_branch=onnx.helper.make_graph(graph.node, "with_past", [], graph.output),
        else_branch=onnx.helper.make_graph(without_past.graph.node, "no_past", [], graph.output),
    )
    del graph.node[:]
    graph.node.append(choice)
    graph.input.append(
        onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    )


def decoder(
    repository: str, positions: bool = True, merged: bool = False
) -> Callable[[Path], None]:
    def export(path: Path) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            repository, attn_implementation="eager", dtype=torch.float32
        )
        result = trace(model, positions, past=True)
        if merged:
            merge(result, trace(model, positions, past=False))
        onnx.save(result, path, format="protobuf")

    return export


DECODERS = {
    "gpt2-past-no-positions": decoder("openai-community/gpt2", positions=False),
    "gpt2-merged": decoder("openai-community/gpt2", merged=True),
}
