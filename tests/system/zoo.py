"""Pretrained models, with requests of one size that between them touch all the weights."""

from pathlib import Path

import httpx2
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from onnxruntime import quantization

import exports
from graphs import floats


def download(repository, file):
    """Skips the test only if the network fails. A wrong name or a refusal is an error."""
    try:
        return Path(hf_hub_download(repository, file))
    except LocalEntryNotFoundError as error:
        if not isinstance(error.__cause__, httpx2.TransportError):
            raise
        pytest.skip(f"OFFLINE, NOT TESTED: cannot download {repository} ({error.__cause__!r})")


def exported(name):
    download("microsoft/resnet-50", "config.json")
    return exports.exported(name)


def derived(name, make):
    """A model made from another, cached beside the exports."""
    path = exported("resnet-50").with_name(f"{name}.onnx")
    if not path.exists():
        make(path.with_suffix(".partial.onnx"))
        path.with_suffix(".partial.onnx").rename(path)
    return path


def bert_int8(path):
    quantization.quantize_dynamic(exported("bert-base"), path)


def resnet_qdq(path):
    class Samples(quantization.CalibrationDataReader):
        rest = iter(images())

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(
        exported("resnet-50"), path, Samples(), activation_type=quantization.QuantType.QUInt8
    )


def seeded(repository, file):
    """Random operators get seeds, so a fresh session gives the same answers in the same order."""

    def make(path):
        model = onnx.load(download(repository, file))
        for number, node in enumerate(model.graph.node):
            if node.op_type.startswith("Random") and all(a.name != "seed" for a in node.attribute):
                node.attribute.append(onnx.helper.make_attribute("seed", float(number)))
        onnx.save(model, path)

    return make


def sweeps(vocabulary, count=4, length=128):
    """Token ids spread evenly over the table. Reading a row maps its neighbours in too."""
    return (
        np.linspace(0, vocabulary - 1, count * length)
        .astype(np.int64)
        .reshape(length, count)
        .T[:, None]
    )


def texts(vocabulary, count, target=False):
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        | ({"decoder_input_ids": ids} if target else {})
        for ids in map(np.ascontiguousarray, sweeps(vocabulary, count))
    ]


def images(side=224):
    return [{"pixel_values": floats(1, 3, side, side, seed=seed)} for seed in range(8)]


def speech():
    return [
        {"input_features": floats(1, 80, 3000), "decoder_input_ids": np.ascontiguousarray(ids)}
        for ids in sweeps(51865, 10)
    ]


def phonemes(seed):
    return np.random.default_rng(seed).integers(1, 100, (1, 24))


KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

# Each name's model and requests.
ZOO = {
    "bert-base": (lambda: exported("bert-base"), lambda: texts(30522, 12)),
    "bert-dynamo": (lambda: exported("bert-dynamo"), lambda: texts(30522, 12)),
    "bert-int8": (lambda: derived("bert-int8", bert_int8), lambda: texts(30522, 8)),
    "resnet-50": (lambda: exported("resnet-50"), images),
    "resnet-qdq": (lambda: derived("resnet-qdq", resnet_qdq), images),
    "vit-base": (lambda: exported("vit-base"), images),
    "gpt2": (lambda: exported("gpt2"), lambda: texts(50257, 16)),
    "t5-small": (lambda: exported("t5-small"), lambda: texts(32128, 8, target=True)),
    "whisper-tiny": (lambda: exported("whisper-tiny"), speech),
    "detr": (lambda: exported("detr"), lambda: images(384)),
    "kokoro": (
        lambda: derived("kokoro", seeded(*KOKORO)),
        lambda: [
            {"input_ids": phonemes(0), "style": floats(1, 256) / 10, "speed": np.ones(1, "f4")}
        ],
    ),
    "piper": (
        lambda: derived("piper", seeded(*PIPER)),
        lambda: [
            {
                "input": phonemes(0),
                "input_lengths": np.array([24]),
                "scales": np.array([0.6, 1, 0.8], "f4"),
            }
        ],
    ),
}
