"""source_peer.py KIND NAME FOLDER: an encoder-decoder in another library, greedy on two threads.

KIND is transformers, optimum or ctranslate2; NAME is one of export.py's, and FOLDER its export.
Each line in has `sources` (texts, or paths of sound files) and a `batch` size; and perhaps a
`language`, and the `count` of new tokens for each. Each line out has `texts` and `seconds`.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
import transformers
from export import PRETRAINED, download

Generate = Callable[[Any, Any], Any]


def samples_of(path: str) -> Any:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(1), rate, 16000)


def with_transformers(model: Any) -> Generate:
    def generate(inputs: Any, job: Any) -> Any:
        settings = {"max_new_tokens": job.get("count", 200), "min_new_tokens": job.get("count", 0)}
        if "language" in job:
            settings["language"] = job["language"]
        return model.generate(**inputs, do_sample=False, num_beams=1, **settings)

    return generate


def with_optimum(folder: str, hears: bool) -> Generate:
    import onnxruntime
    from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    torch.set_num_threads(1)  # Its idle threads would spin beside ONNX Runtime's.
    kind = ORTModelForSpeechSeq2Seq if hears else ORTModelForSeq2SeqLM
    return with_transformers(kind.from_pretrained(folder, session_options=options))


def with_ctranslate2(source: str, tokenizer: Any, hears: bool) -> Generate:
    import ctranslate2

    kind = ctranslate2.models.Whisper if hears else ctranslate2.Translator
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(source).convert(folder, force=True)
        model = kind(folder, compute_type="float32", intra_threads=2)

    def transcribe(inputs: Any, job: Any) -> Any:
        features = np.ascontiguousarray(inputs["input_features"].numpy())
        start = [
            "<|startoftranscript|>",
            f"<|{job['language']}|>",
            "<|transcribe|>",
            "<|notimestamps|>",
        ]
        view, starts = ctranslate2.StorageView.from_array(features), [start] * len(features)
        return [each.sequences_ids[0] for each in model.generate(view, starts, beam_size=1)]

    def translate(inputs: Any, job: Any) -> Any:
        rows = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        tokens = [tokenizer.convert_ids_to_tokens(row[mask == 1]) for row, mask in rows]
        lengths = {"min_decoding_length": job["count"], "max_decoding_length": job["count"]}
        results = model.translate_batch(tokens, beam_size=1, **lengths)
        return [tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in results]

    return transcribe if hears else translate


def main() -> None:
    kind, name, folder = sys.argv[1:]
    source, hears = download(PRETRAINED[name]), name.startswith("whisper")
    torch.set_num_threads(2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    listen = transformers.AutoFeatureExtractor.from_pretrained(source) if hears else None
    if kind == "optimum":
        generate = with_optimum(folder, hears)
    elif kind == "ctranslate2":
        generate = with_ctranslate2(source, tokenizer, hears)
    else:
        auto = "AutoModelForSpeechSeq2Seq" if hears else "AutoModelForSeq2SeqLM"
        generate = with_transformers(getattr(transformers, auto).from_pretrained(source))
    for line in sys.stdin:
        job, texts, start = json.loads(line), [], time.perf_counter()
        for first in range(0, len(job["sources"]), job["batch"]):
            batch = job["sources"][first : first + job["batch"]]
            if listen is not None:
                sounds = [samples_of(path) for path in batch]
                inputs = listen(sounds, sampling_rate=16000, return_tensors="pt")
            else:
                inputs = tokenizer(batch, padding=True, return_tensors="pt")
            texts += tokenizer.batch_decode(generate(inputs, job), skip_special_tokens=True)
        answer = {"texts": [text.strip() for text in texts], "seconds": time.perf_counter() - start}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
