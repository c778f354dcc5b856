"""Tiny models in folders as the Hub has them: one that chats, and ones that embed and rank."""

import itertools
import json

import numpy as np
import onnx
import openai
from tokenizers import Tokenizer

import tokenizer_files as files
from decoders import decoder
from graphs import build, floats
from server import ROOT

MARKUP = "<img src=x id=planted onerror=alert(1)>\x1b[2J"
# A prompt that ends in a script's cue gets that answer, token by token. Any other gets nonsense.
SCRIPTS = {
    "@greet": ["Good ", "mor", "ning, ", "world", "<|im_end|>"],
    "@smile": [*(files.ALPHABET[byte] for byte in "😀".encode()), " there", "<|im_end|>"],
    "@think": ["<think>", "\nHm.\n", "</think>", "\n\nYes.", "<|im_end|>"],
    "@call": [
        "Looking. <tool_",
        'call>\n{"name": "weather", "argu',
        'ments": {"city": "Oslo"}}\n</tool_call>',
        "<|im_end|>",
    ],
    "@llama": ['{"name": "weather", ', '"parameters": {"city": "Rome"}}', "<|im_end|>"],
    "@markup": [MARKUP, "<|im_end|>"],
}
# The last message is the cue, if it looks like one.
CUE = "{%- if (messages[-1].content or '')[:1] == '@' %}{{ messages[-1].content }}{% endif %}"
NO_REASONING = "{% if (messages[-1].content or '')[:1] != '@' %}<think></think> {% endif %}"
TEMPLATE = "{{ bos_token }}" + (ROOT / "examples" / "tools_template.jinja").read_text()
TEMPLATE += CUE + NO_REASONING


def save_json(folder, **contents):
    for name, content in contents.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def tokenizer_in(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).compile()


def client_of(server, key="none"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=key, max_retries=0, timeout=170)


def user(text):
    return [{"role": "user", "content": text}]


def chat_folder(folder):
    """The model has a few more logits than the tokenizer has tokens, as real ones do."""
    folder.mkdir(exist_ok=True)
    special = [files.added(text, "special") for text in ("<|im_start|>", "<|im_end|>", "<think>")]
    pieces = dict.fromkeys(itertools.chain(SCRIPTS, *SCRIPTS.values()))
    taken = {token["content"] for token in special} | set(files.ALPHABET.values())
    content = files.llama_3(
        [*files.SPECIAL, *special, *(files.added(p) for p in pieces if p not in taken)]
    )
    numbers = content["model"]["vocab"] | {t["content"]: t["id"] for t in content["added_tokens"]}
    size = max(numbers.values()) + 4
    script = np.zeros((size, size), "f4")
    script[:, [numbers[text] for text in pieces if text not in files.ALPHABET.values()]] = -20
    script[
        :, [numbers["</s>"], *(numbers[files.ALPHABET[byte]] for byte in b"\xf0\x9f\x98\x80")]
    ] = -20
    for cue, tokens in SCRIPTS.items():
        for before, after in itertools.pairwise([cue, *tokens]):
            script[numbers[before], numbers[after]] = 50

    model = onnx.load(decoder(folder / "model.onnx", layers=2, vocabulary=size, max_positions=2048))
    model.graph.node[-1].output[0] = "guess"
    model.graph.node.append(onnx.helper.make_node("Gather", ["script", "input_ids"], ["cued"]))
    model.graph.node.append(onnx.helper.make_node("Add", ["guess", "cued"], ["logits"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(script, "script"))
    onnx.save(model, folder / "model.onnx")
    save_json(
        folder,
        tokenizer=content,
        config={"max_position_embeddings": 2048},
        generation_config={"do_sample": False, "eos_token_id": [numbers["</s>"]]},
        tokenizer_config={
            "chat_template": TEMPLATE,
            "bos_token": "<s>",
            "eos_token": {"content": "<|im_end|>"},
        },
    )
    return folder


def encoder_folder(folder, pooling="mean_tokens", normalizes=True, ranks=False):
    """It has 96 positions, of which it keeps 64, and its graph is in onnx/."""
    for inner in ("onnx", "1_Pooling"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    content = files.llama_3()
    content["post_processor"] = files.part("BertProcessing", cls=["<s>", 1], sep=["</s>", 2])
    ports = ", ".join(
        f"int64[batch, sequence] {name}"
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    result = "float[batch, 1] logits" if ranks else "float[batch, sequence, 16] last_hidden_state"
    head = "first = Gather <axis = 1> (last_hidden_state, zero)\n logits = MatMul(first, head)"
    text = f"""g ({ports}) => ({result}) {{
        shape = Shape(input_ids)
        length = Gather(shape, one)
        places = Range(zero, length, one)
        word = Gather(words, input_ids)
        place = Gather(positions, places)
        kind = Gather(kinds, token_type_ids)
        placed = Add(word, place)
        embedded = Add(placed, kind)
        keys = Transpose <perm = [0, 2, 1]> (embedded)
        queries = MatMul(embedded, w)
        scores = MatMul(queries, keys)
        wide = Unsqueeze(attention_mask, middle)
        real = Cast <to = 9> (wide)
        masked = Where(real, scores, lowest)
        shares = Softmax(masked)
        mixed = MatMul(shares, embedded)
        last_hidden_state = Tanh(mixed)
        {head if ranks else ""}
    }}"""
    weights = {"zero": np.int64(0), "one": np.int64(1), "middle": [1], "lowest": np.float32(-1e30)}
    weights |= {"words": floats(len(content["model"]["vocab"]), 16), "w": floats(16, 16) / 30}
    weights |= {"positions": floats(96, 16, seed=1), "kinds": floats(2, 16, seed=2)}
    build(
        folder / "onnx" / "model.onnx", text, weights | ({"head": floats(16, 1)} if ranks else {})
    )
    save_json(folder, tokenizer=content, config={"max_position_embeddings": 96})
    if pooling and not ranks:
        steps = ["Transformer", "Pooling", *["Normalize"] * normalizes]
        modules = [{"type": f"sentence_transformers.models.{step}"} for step in steps]
        save_json(folder, modules=modules, sentence_bert_config={"max_seq_length": 64})
        save_json(folder / "1_Pooling", config={f"pooling_mode_{pooling}": True})
    return folder
