"""quickstart_decoder.py FOLDER TOKENIZER: a decoder with random weights, for use offline."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

LAYERS, HEADS, SIZE = 4, 4, 32
WIDTH = HEADS * SIZE


def layer(i: int) -> str:
    return f"""
        normal{i} = LayerNormalization(h{i}, scale)
        joined{i} = MatMul(normal{i}, in{i})
        mixed{i}, "present.{i}.key", "present.{i}.value" = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {HEADS}>
            (joined{i}, "", "", "past_key_values.{i}.key", "past_key_values.{i}.value",
             last, length)
        change{i} = MatMul(mixed{i}, out{i})
        h{i + 1} = Add(h{i}, change{i})"""


def main() -> None:
    folder, tokenizer = map(Path, sys.argv[1:])
    vocabulary = len(json.loads(tokenizer.read_bytes())["model"]["vocab"])
    caches = [f"{i}.{part}" for i in range(LAYERS) for part in ("key", "value")]
    pasts = (f'float[1, {HEADS}, past, {SIZE}] "past_key_values.{name}"' for name in caches)
    presents = (f'float[1, {HEADS}, total, {SIZE}] "present.{name}"' for name in caches)
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (int64[1, new] input_ids, int64[1, total] attention_mask, {", ".join(pasts)})
            => (float[1, new, {vocabulary}] logits, {", ".join(presents)})
            <int32 one = {{1}}, int64[1] row = {{1}}> {{
            count = ReduceSum <keepdims = 0> (attention_mask, row)
            length = Cast <to = 6> (count)
            last = Sub(length, one)
            h0 = Gather(words, input_ids)
            {"".join(map(layer, range(LAYERS)))}
            logits = MatMul(h{LAYERS}, head)
        }}"""
    )
    shapes = {"words": (vocabulary, WIDTH), "head": (WIDTH, vocabulary), "scale": (WIDTH,)}
    for i in range(LAYERS):
        shapes |= {f"in{i}": (WIDTH, 3 * WIDTH), f"out{i}": (WIDTH, WIDTH)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.normal(scale=0.3, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    shutil.copy(tokenizer, folder / "tokenizer.json")
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")


if __name__ == "__main__":
    main()
