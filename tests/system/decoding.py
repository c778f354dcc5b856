"""The oracle for generation: an export's own loop, in plain ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def _session(model, exact):
    """`exact` leaves quantised products' activations unrounded."""
    proto = onnx.load(model, load_external_data=False)
    del proto.graph.value_info[:]  # Some of the builder's are wrong.
    for node in proto.graph.node:
        dropped = {"sliding_window_cache", "accuracy_level" if exact else ""}
        for attribute in [each for each in node.attribute if each.name in dropped]:
            node.attribute.remove(attribute)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    folder = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder, str(Path(model).parent))
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


class Decoder:
    def __init__(self, model, head_size=None, exact=True):
        if model.is_dir():
            if (model / "genai_config.json").exists():
                config = json.loads((model / "genai_config.json").read_text())
                head_size = config["model"]["decoder"]["head_size"]
            model /= "model.onnx"
        self.session = _session(model, exact)
        self._inputs = {value.name for value in self.session.get_inputs()}
        self._empty = {
            value.name: np.zeros(
                (1, value.shape[1], 0, head_size or value.shape[3]),
                np.float16 if "16" in value.type else np.float32,
            )
            for value in self.session.get_inputs()
            if value.name.startswith("past_key_values.")
        }
        for value in self.session.get_inputs():
            if value.name.startswith("past."):
                self._empty[value.name] = np.zeros((1, *value.shape[1:]), np.float32)

    def inputs(self, tokens, past):
        start = next(iter(past.values())).shape[2]
        end = start + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            "use_cache_branch": np.array([start > 0]),
            "num_logits_to_keep": np.array(0),
        }
        return {name: feeds[name] for name in feeds if name in self._inputs} | past

    def run(self, tokens, past=None):
        """The tokens' logits, and the next past."""
        names = ["logits", *("present." + name.split(".", 1)[1] for name in self._empty)]
        logits, *present = self.session.run(names, self.inputs(tokens, past or self._empty))
        return logits[0].astype(np.float32), dict(zip(self._empty, present, strict=True))

    def generate(self, prompt, count):
        tokens, past = [], None
        while len(tokens) < count:
            logits, past = self.run(tokens[-1:] or prompt, past)
            tokens.append(int(logits[-1].argmax()))
        return tokens

    def regrets(self, prompt, tokens):
        """How far each of `tokens` is below the best logit, when the loop is fed them.

        All are within rounding of 0 just if `tokens` is a greedy answer, however ties fell.
        """
        regrets, past, step = [], None, prompt
        for token in tokens:
            logits, past = self.run(step, past)
            regrets.append(float(logits[-1].max() - logits[-1][token]))
            step = [token]
        return regrets

    def regrets_at_once(self, prompt, tokens):
        """The same, for a model whose answers do not depend on how tokens are grouped."""
        rows = self.run([*prompt, *tokens[:-1]])[0][len(prompt) - 1 :]
        return [float(row.max() - row[token]) for row, token in zip(rows, tokens, strict=True)]
