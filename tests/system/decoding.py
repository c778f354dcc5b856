"""The oracle for generation: a plain greedy loop around a decoder in ONNX Runtime."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Tokens = Sequence[int]


class Decoder:
    """`threads` of 0 means ONNX Runtime's default."""

    def __init__(self, model: Path, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(model, options)
        self._inputs = {value.name: value.shape for value in self.session.get_inputs()}
        self._pasts = [name for name in self._inputs if name.startswith("past_key_values.")]
        self._presents = [name.replace("past_key_values", "present") for name in self._pasts]

    def empty_past(self, rows: int) -> list[Array]:
        shapes = (self._inputs[name] for name in self._pasts)
        return [np.zeros((rows, heads, 0, size), np.float32) for _, heads, _, size in shapes]

    def run(self, ids: Array, mask: Array, past: list[Array]) -> tuple[Array, list[Array]]:
        """The logits of `ids`, and the next past. `mask` covers the past and `ids`."""
        feeds = {"input_ids": ids, "attention_mask": mask}
        feeds |= zip(self._pasts, past, strict=True)
        if "position_ids" in self._inputs:
            feeds["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        if "use_cache_branch" in self._inputs:
            feeds["use_cache_branch"] = np.array([past[0].shape[2] > 0])
        logits, *present = self.session.run(["logits", *self._presents], feeds)
        return logits, present

    def steps(self, prompts: Sequence[Tokens]) -> Iterator[Array]:
        """Each step's logits[prompt, token], without end.

        Shorter prompts are padded on the left, which gives wrong answers in a model that takes
        its positions from the length of its past.
        """
        longest = max(map(len, prompts))
        ids = np.zeros((len(prompts), longest), np.int64)
        mask = np.zeros_like(ids)
        for row, prompt in enumerate(prompts):
            ids[row, -len(prompt) :] = prompt
            mask[row, -len(prompt) :] = 1
        past = self.empty_past(len(prompts))
        while True:
            logits, past = self.run(ids, mask, past)
            yield logits[:, -1]
            ids = logits[:, -1:].argmax(-1)
            mask = np.hstack([mask, np.ones_like(ids)])

    def generate(self, prompt: Tokens, count: int, stop: Collection[int] = ()) -> list[int]:
        """`count` new tokens, or fewer if the last is in `stop`."""
        tokens: list[int] = []
        for _, logits in zip(range(count), self.steps([prompt]), strict=False):
            tokens.append(int(logits.argmax()))
            if tokens[-1] in stop:
                break
        return tokens

    def generate_batch(self, prompts: Sequence[Tokens], count: int) -> list[list[int]]:
        steps = self.steps(prompts)
        columns = [next(steps).argmax(-1) for _ in range(count)]
        return [[int(column[row]) for column in columns] for row in range(len(prompts))]

    def margins(self, prompt: Tokens, count: int) -> list[float]:
        """At each step, how far the best logit is above the second best."""
        steps = self.steps([prompt])
        return [float(np.ptp(np.partition(next(steps)[0], -2)[-2:])) for _ in range(count)]

    def shortfalls(self, prompt: Tokens, tokens: Tokens) -> list[float]:
        """How far each of `tokens` is below the best logit, given those before it.

        All are within rounding of 0 just if `tokens` is a greedy answer, however ties fell.
        """
        ids = np.array([[*prompt, *tokens[:-1]]], np.int64)
        logits, _ = self.run(ids, np.ones_like(ids), self.empty_past(1))
        rows = logits[0, len(prompt) - 1 :]
        return [float(row.max() - row[token]) for row, token in zip(rows, tokens, strict=True)]
