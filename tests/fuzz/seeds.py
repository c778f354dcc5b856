"""seeds.py TARGET FOLDER: writes a few good inputs for a fuzzer to start from."""

import base64
import itertools
import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parent.parent / "system"))
import graphs
import tokenizer_files as files


def requests():
    inputs = [
        {
            "name": "FP32",
            "datatype": "FP32",
            "shape": [2, 2],
            "data": [[1.5, -2e3], [float("nan"), 0]],
        },
        {"name": "BYTES", "datatype": "BYTES", "shape": [1], "data": ["a\n\u00e9"]},
        {"data": [True], "name": "BOOL", "datatype": "BOOL", "shape": []},
    ]
    parameters = {
        "priority": 1,
        "timeout": 5,
        "sequence_id": "s",
        "sequence_start": True,
        "binary_data_output": True,
    }
    outputs = [{"name": "FP32", "parameters": {"classification": 2, "binary_data": False}}]
    text = json.dumps(
        {"id": "1", "inputs": inputs, "outputs": outputs, "parameters": parameters}
    ).encode()
    binary = {
        "name": "INT64",
        "datatype": "INT64",
        "shape": [1],
        "parameters": {"binary_data_size": 8},
    }
    sampling = {"max_tokens": 2, "temperature": 0.5, "top_k": 3, "top_p": 0.5, "seed": 1}
    yield b"i" + text
    yield b"z" + zlib.compress(text)
    yield b"i" + json.dumps({"inputs": [binary]}).encode() + bytes(8)
    yield b"g" + json.dumps({"input_ids": [1, 2], "stop_token_ids": [3]} | sampling).encode()


def frames():
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    identity = field(1, b"\x00\x08" + struct.pack("<Q", 7))
    header = (
        identity + field(2, b"\x08\x01\x10\x01" + field(3, b"\x02")) + field(4, field(3, identity))
    )
    yield struct.pack("<3Q", 1, 8, len(header)) + header + bytes(8)
    header = identity + field(3, b"\x08\x02" + field(2, b"failed"))
    yield struct.pack("<2Q", 0, len(header)) + header


def models(folder):
    yield graphs.expander(folder / "seed").read_bytes()
    model = onnx.load(graphs.perceptron(folder / "seed", layers=1, width=17))
    yield model.SerializeToString()
    typed = onnx.helper.make_tensor("c", onnx.TensorProto.FLOAT, [300], np.ones(300))
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["c"], value=typed))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "data", 0, 4 * 17 * 17)
    model.graph.initializer[0].ClearField("raw_data")
    (folder.parent / "data").write_bytes(bytes(2000))
    yield model.SerializeToString()


def tokenizers():
    vocab = ["<unk>", "<s>", "</s>", "a", "b", "ab", "##b", "▁", "Ġ", "<0xC3>", "<0xA9>", "<", "s>"]
    common = {"vocab": files.numbered(vocab), "unk_token": "<unk>", "byte_fallback": True}
    small = [
        common | {"merges": ["a b", ["<", "s>"]]},
        common | {"max_input_chars_per_word": 9},
        common | {"type": "Unigram", "vocab": [[token, -1] for token in vocab], "unk_id": 0},
    ]
    # One rule, for the byte 1: the root, that byte's node, and its leaf.
    rules = base64.b64encode(struct.pack("<4I", 12, 0, 3 << 10 | 0x101, 1 << 31) + b"a\0").decode()
    contents = [make() for make in files.FILES.values()]
    contents.append(files.normalizing(files.part("Precompiled", precompiled_charsmap=rules)))
    for content, model in zip(contents, itertools.cycle(small)):
        tokens = content.pop("added_tokens")
        text = json.dumps(files.file(tokens=tokens, **content | {"model": model}))
        yield (text + "\0<s> ab é\x01 It's 12,  b</s>\n").encode()


def templates():
    yield (Path(__file__).parents[2] / "examples" / "tools_template.jinja").read_bytes()
    yield b"{% macro f(x=2) %}{{ 'ab'[::-1] | map('upper') | join(x) }}{% endmacro %}{{ f() }}"
    yield b"{% for k, v in tools[0].items() if v %}{{ '%s' % k }}{% endfor %}"
    yield b'<think>a</think> b <tool_call>{"name": "f", "arguments": {"x": [1]}}</tool_call>'


target, folder = sys.argv[1], Path(sys.argv[2])
seeds = {
    "request": requests(),
    "frame": frames(),
    "model": models(folder),
    "tokenizer": tokenizers(),
    "chat_template": templates(),
}
for number, seed in enumerate(seeds[target]):
    (folder / f"seed-{number}").write_bytes(seed)
