"""seeds.py TARGET FOLDER: writes a few good inputs for a fuzzer to start from."""

import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parent.parent / "system"))
import graphs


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


target, folder = sys.argv[1], Path(sys.argv[2])
for number, seed in enumerate(
    {"request": requests(), "frame": frames(), "model": models(folder)}[target]
):
    (folder / f"seed-{number}").write_bytes(seed)
