"""A tiny encoder-decoder with seeded weights, in Optimum's files."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from graph_writer import GraphWriter

HEADS, SIZE, LAYERS, WIDTH = 3, 8, 3, 24
BANDS, FRAMES = 8, 200
START = 3
PARTS = [
    f"{i}.{side}.{part}"
    for side in ("decoder", "encoder")
    for i in range(LAYERS)
    for part in ("key", "value")
]


def _declare(name: str, *axes: int | str) -> onnx.ValueInfoProto:
    is_integer = name.endswith(("_ids", "_mask"))
    kind = TensorProto.INT64 if is_integer else TensorProto.FLOAT
    return helper.make_tensor_value_info(name, kind, ["batch", *axes])


def _caches(prefix: str, parts: list[str]) -> list[onnx.ValueInfoProto]:
    return [_declare(prefix + part, HEADS, prefix + part.split(".")[1], SIZE) for part in parts]


@dataclass
class EncoderDecoder:
    """Like T5, it has a bias by distance; or else a table of positions. If it `hears`, its encoder
    takes features as Whisper's does, for two seconds.
    """

    vocabulary: int = 97
    relative: bool = True
    hears: bool = False
    merged: bool = True

    def save(self, folder: Path) -> Path:
        folder.mkdir(exist_ok=True)
        onnx.save(self._encoder(), folder / "encoder_model.onnx")
        first, later = self._decoder(False), self._decoder(True)
        onnx.save(first, folder / "decoder_model.onnx")
        onnx.save(later, folder / "decoder_with_past_model.onnx")
        if self.merged:
            onnx.save(_merge(first, later), folder / "decoder_model_merged.onnx")
        config = {"is_encoder_decoder": True, "decoder_start_token_id": START}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def _product(self, rows: str, columns: int = WIDTH, depth: int = WIDTH) -> str:
        return self._add("MatMul", rows, self._graph.normal(depth, columns, scale=1.5 / depth**0.5))

    def _add(self, operator: str, *inputs: str | int | list[int], **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._graph.number(each) for each in inputs]
        return self._graph.add(operator, names, [], **attributes)

    def _name(self, value: str, name: str) -> str:
        self._graph.nodes.append(helper.make_node("Identity", [value], [name]))
        return name

    def _norm(self, rows: str) -> str:
        return self._add("LayerNormalization", rows, self._graph.normal(WIDTH, scale=0.1, mean=1))

    def _heads(self, rows: str, like: str) -> str:
        """The batch's size comes from `like`."""
        batch = self._add("Gather", self._add("Shape", like), [0])
        shape = self._add("Concat", batch, [-1, HEADS, SIZE], axis=0)
        return self._add("Transpose", self._add("Reshape", rows, shape), perm=[0, 2, 1, 3])

    def _attend(self, hidden: str, rows: str, keys: str, values: str, mask: str) -> str:
        queries = self._heads(self._product(rows), rows)
        scores = self._add("MatMul", queries, self._add("Transpose", keys, perm=[0, 1, 3, 2]))
        shares = self._add("Softmax", self._add("Add", scores, mask) if mask else scores)
        mixed = self._add("Transpose", self._add("MatMul", shares, values), perm=[0, 2, 1, 3])
        return self._add("Add", hidden, self._product(self._add("Reshape", mixed, [0, 0, -1])))

    def _perceptron(self, hidden: str) -> str:
        inner = self._add("Relu", self._product(self._norm(hidden), 2 * WIDTH))
        return self._add("Add", hidden, self._product(inner, depth=2 * WIDTH))

    def _hiding(self, is_hidden: str) -> str:
        lowest = self._graph.weight(np.array(-1e30, np.float32))
        return self._add("Mul", self._add("Cast", is_hidden, to=TensorProto.FLOAT), lowest)

    def _source_mask(self, name: str) -> str:
        if self.hears:
            return ""
        return self._hiding(self._add("Equal", self._add("Unsqueeze", name, [1, 2]), 0))

    def _encoder(self) -> onnx.ModelProto:
        self._graph = GraphWriter()
        if self.hears:
            inputs = [_declare("input_features", BANDS, FRAMES)]
            rows = self._add("Transpose", "input_features", perm=[0, 2, 1])
            hidden = self._product(self._add("Reshape", rows, [0, -1, 4 * BANDS]), depth=4 * BANDS)
        else:
            inputs = [_declare(name, "source") for name in ("input_ids", "attention_mask")]
            hidden = self._add("Gather", self._graph.normal(self.vocabulary, WIDTH), "input_ids")
        mask = self._source_mask("attention_mask")
        for _ in range(LAYERS):
            rows = self._norm(hidden)
            keys, values = (self._heads(self._product(rows), rows) for _ in range(2))
            hidden = self._perceptron(self._attend(hidden, rows, keys, values, mask))
        result = self._name(self._norm(hidden), "last_hidden_state")
        return self._graph.model(inputs, [_declare(result, "source", WIDTH)])

    def _embed(self, has_past: bool) -> tuple[str, str]:
        """The tokens' vectors, and their mask."""
        count = self._add("Gather", self._add("Shape", "input_ids"), 1)
        past = self._graph.number(0)
        if has_past:
            past = self._add("Gather", self._add("Shape", f"past_key_values.{PARTS[0]}"), 2)
        end = self._add("Add", past, count)
        positions = self._add("Range", past, end, 1)
        back = self._add(
            "Sub", self._add("Unsqueeze", positions, [1]), self._add("Range", 0, end, 1)
        )
        mask = self._hiding(self._add("Less", back, 0))
        hidden = self._add("Gather", self._graph.normal(self.vocabulary, WIDTH), "input_ids")
        if not self.relative:
            places = self._add("Gather", self._graph.normal(512, WIDTH), positions)
            return self._add("Add", hidden, places), mask
        distances = self._add("Clip", back, 0, 20)
        biases = self._add("Gather", self._graph.normal(HEADS, 21, scale=2), distances, axis=1)
        return hidden, self._add("Add", biases, mask)

    def _decoder(self, has_past: bool) -> onnx.ModelProto:
        """Both draw the same weights, in the same order."""
        self._graph = GraphWriter()
        hidden, mask = self._embed(has_past)
        source_mask = self._source_mask("encoder_attention_mask")
        for layer in range(LAYERS):
            rows, own, cross = self._norm(hidden), [], []
            for part in ("key", "value"):
                added = self._heads(self._product(rows), rows)
                if has_past:
                    past = f"past_key_values.{layer}.decoder.{part}"
                    added = self._add("Concat", past, added, axis=2)
                own.append(added)
                self._name(added, f"present.{layer}.decoder.{part}")
                matrix = self._graph.normal(WIDTH, WIDTH, scale=1.5 / WIDTH**0.5)
                cross.append(f"past_key_values.{layer}.encoder.{part}")
                if not has_past:
                    made = self._heads(self._add("MatMul", "encoder_hidden_states", matrix), rows)
                    cross[-1] = self._name(made, f"present.{layer}.encoder.{part}")
            hidden = self._attend(hidden, rows, own[0], own[1], mask)
            hidden = self._attend(hidden, self._norm(hidden), cross[0], cross[1], source_mask)
            hidden = self._perceptron(hidden)
        self._name(self._product(self._norm(hidden), self.vocabulary), "logits")
        inputs = [_declare("input_ids", "new")]
        inputs += [] if self.hears else [_declare("encoder_attention_mask", "source")]
        outputs = [_declare("logits", "new", self.vocabulary)]
        if has_past:
            inputs += _caches("past_key_values.", PARTS)
        else:
            inputs.append(_declare("encoder_hidden_states", "source", WIDTH))
        made_parts = PARTS[: 2 * LAYERS] if has_past else PARTS
        return self._graph.model(inputs, outputs + _caches("present.", made_parts))


def _merge(first: onnx.ModelProto, later: onnx.ModelProto) -> onnx.ModelProto:
    inputs = {each.name: each for each in [*first.graph.input, *later.graph.input]}
    flag = helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    copies = [
        helper.make_node("Identity", [f"past_key_values.{part}"], [f"present.{part}"])
        for part in PARTS[2 * LAYERS :]
    ]
    outputs = first.graph.output
    branches = {
        name: helper.make_graph(
            [*model.graph.node, *more], name, [], outputs, model.graph.initializer
        )
        for name, model, more in (("else_branch", first, []), ("then_branch", later, copies))
    }
    choice = helper.make_node("If", [flag.name], [each.name for each in outputs])
    choice.attribute.extend(helper.make_attribute(*branch) for branch in branches.items())
    graph = helper.make_graph([choice], "merged", [*inputs.values(), flag], outputs)
    return helper.make_model(graph, opset_imports=first.opset_import, ir_version=10)
