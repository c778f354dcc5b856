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
        self._three = any(
            value.name == "position_ids" and len(value.shape) == 3
            for value in self.session.get_inputs()
        )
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
                self._empty[value.name] = np.zeros(
                    (1, *value.shape[1:]), np.float16 if "16" in value.type else np.float32
                )

    def inputs(self, tokens, past):
        start = next(iter(past.values())).shape[2]
        end = start + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.tile(np.arange(start, end), (3, 1, 1) if self._three else (1, 1)),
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


class EncoderDecoderLoop:
    """A source is a list of tokens, or an array of features."""

    def __init__(self, folder):
        self._sessions = [
            _session(folder / f"{name}_model.onnx", True)
            for name in ("encoder", "decoder", "decoder_with_past")
        ]
        self._start = json.loads((folder / "config.json").read_text())["decoder_start_token_id"]

    def _run(self, index, feeds):
        session = self._sessions[index]
        results = session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})
        names = (each.name.replace("present", "past_key_values") for each in session.get_outputs())
        return feeds | dict(zip(names, results, strict=True))

    def steps(self, source, start=None):
        """Yields each step's logits, and is sent the token that follows."""
        ones = np.ones((1, len(source)), np.int64)
        feeds = {"input_ids": np.array([source]), "input_features": np.array([source])}
        feeds = self._run(0, feeds | {"attention_mask": ones, "encoder_attention_mask": ones})
        feeds["encoder_hidden_states"] = feeds["last_hidden_state"]
        feeds = self._run(1, feeds | {"input_ids": np.array([start or [self._start]])})
        while True:
            token = yield feeds["logits"][0, -1]
            feeds = self._run(2, feeds | {"input_ids": np.array([[token]])})

    def regrets(self, source, tokens):
        steps = self.steps(source)
        rows = [steps.send(token) for token in [None, *tokens[:-1]]]
        return [float(row.max() - row[token]) for row, token in zip(rows, tokens, strict=True)]

    regrets_at_once = regrets
