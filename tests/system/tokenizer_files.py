"""The contents of small tokenizer.json files, which between them have every component."""

import functools
import itertools
from collections import Counter

from odd_texts import WORDS

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
VISIBLE = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
ALPHABET = {byte: chr(byte) for byte in VISIBLE} | {b: chr(256 + i) for i, b in enumerate(HIDDEN)}
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def part(kind, **settings):
    return {"type": kind, **settings}


def sequence(key, *steps):
    return part("Sequence", **{key: list(steps)})


def replace(old, new, kind="String"):
    return part("Replace", pattern={kind: old}, content=new)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return part("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def byte_level(prefix=False, regex=True):
    return part("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme, cuts=True):
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=cuts)


def strip(start, stop):
    return part("Strip", content=" ", start=start, stop=stop)


def added(content, *flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"content": content} | {name: name in flags for name in names}


def numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


@functools.cache
def train(style):
    """The tokens and merges of a BPE. Some merges lead to "</s>"."""
    prefix, suffix = ("##", "</w>") if style == "affixes" else ("", "")

    def symbols(word):
        if style == "bytes":
            return tuple(ALPHABET[byte] for byte in word.encode())
        if style == "pieces":
            return tuple(word.replace(" ", "▁"))
        first, *rest = word.strip() or "a"
        *start, last = first, *(prefix + letter for letter in rest)
        return (*start, last + suffix)

    words = [*WORDS, *(" " + word for word in WORDS), " of the", "    ", "\n\n"]
    corpus = Counter(map(symbols, words + ["</s>"] * 9))
    tokens = list(ALPHABET.values()) if style == "bytes" else sorted(set().union(*corpus))
    merges = []
    for _ in range(200):
        pairs = Counter(pair for word in corpus.elements() for pair in itertools.pairwise(word))
        left, right = pairs.most_common(1)[0][0]
        merges.append([left, right])
        tokens.append(left + right.removeprefix(prefix))
        for word in [word for word in corpus if (left, right) in itertools.pairwise(word)]:
            merged = [word[0]]
            for symbol in word[1:]:
                joins = (merged[-1], symbol) == (left, right)
                merged[-1:] = [tokens[-1]] if joins else [merged[-1], symbol]
            corpus[tuple(merged)] += corpus.pop(word)
    return tokens, merges


def bpe(style, more=(), **settings):
    tokens, merges = train(style)
    vocab = numbered(["<unk>", "<s>", "</s>", *tokens, *more])
    return part("BPE", vocab=vocab, merges=merges) | settings


def unigram(more=(), **settings):
    tokens = bpe("pieces", more)["vocab"]
    return (
        part("Unigram", vocab=[[t, -1 - n % 7 / 4] for t, n in tokens.items()], unk_id=0) | settings
    )


def word_piece(**settings):
    tokens = [token.removesuffix("</w>") for token in train("affixes")[0]]
    vocab = numbered(["<unk>", "<s>", "</s>", *filter(None, tokens)])
    return (
        part("WordPiece", vocab=vocab, unk_token="<unk>", continuing_subword_prefix="##") | settings
    )


def spelled_out():
    """A model that shows each byte of a word, and where it ends."""
    tokens = ["<unk>", "<s>", "</s>", *ALPHABET.values()]
    vocab = numbered([*tokens, *(letter + "</w>" for letter in ALPHABET.values())])
    return part("BPE", vocab=vocab, merges=[], end_of_word_suffix="</w>")


SPECIAL = [added(content, "special") for content in ("<unk>", "<s>", "</s>")]


def file(model, tokens=SPECIAL, **components):
    vocab = model["vocab"]
    known = vocab if isinstance(vocab, dict) else [token for token, _ in vocab]
    numbers = numbered([*known, *(token["content"] for token in tokens)])
    return (
        dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder"])
        | {"version": "1.0", "model": model}
        | {"added_tokens": [token | {"id": numbers[token["content"]]} for token in tokens]}
        | components
    )


def template():
    def items(text):
        return [
            {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": int(type_id)}}
            for name, type_id in (item.split(":") for item in text.split())
        ]

    return part(
        "TemplateProcessing",
        single=items("start:0 A:0"),
        pair=items("start:0 A:0 both:1 B:1"),
        special_tokens={
            "start": {"id": "start", "ids": [1], "tokens": ["<s>"]},
            "both": {"id": "both", "ids": [2, 1], "tokens": ["</s>", "<s>"]},
        },
    )


def llama_2(tokens=SPECIAL, **changes):
    steps = replace("▁", " "), part("ByteFallback"), part("Fuse"), strip(1, 0)
    components = {
        "normalizer": sequence("normalizers", part("Prepend", prepend="▁"), replace(" ", "▁")),
        "post_processor": template(),
        "decoder": sequence("decoders", *steps),
    }
    model = bpe("pieces", BYTE_TOKENS, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    return file(model, tokens, **components | changes)


def llama_3(tokens=SPECIAL, **changes):
    components = {
        "pre_tokenizer": sequence("pretokenizers", split(LLAMA_3), byte_level(regex=False)),
        "post_processor": sequence("processors", byte_level(), template()),
        "decoder": byte_level(),
    }
    return file(
        bpe("bytes", ["Ġ[", "202", "Ġ2"], ignore_merges=True), tokens, **components | changes
    )


def normalizing(*steps):
    return llama_2(normalizer=sequence("normalizers", *steps))


def cutting(*steps):
    steps = *steps, byte_level(regex=False)
    return file(spelled_out(), pre_tokenizer=sequence("pretokenizers", *steps))


def bert_normalizer(clean, chinese, accents, lower):
    settings = {"clean_text": clean, "handle_chinese_chars": chinese, "strip_accents": accents}
    return part("BertNormalizer", **settings, lowercase=lower)


def decoding(*steps):
    return llama_2(decoder=sequence("decoders", *steps))


FLAGGED = [
    *SPECIAL,
    added("<left>", "lstrip", "special"),
    added("<right>", "rstrip", "special"),
    added("<both>", "lstrip", "rstrip"),
    added("<Late>", "normalized", "special"),
    added("Tail", "normalized", "lstrip"),
    added("word", "single_word"),
    added("<s>x"),
    added("é 😀"),
]
FOLDING = sequence("normalizers", part("NFKC"), part("Lowercase"))
WHITESPACE = part("WhitespaceSplit")

FILES = {
    "llama-2": llama_2,
    "llama-2-normalized": lambda: llama_2([token | {"normalized": True} for token in SPECIAL]),
    "mistral": lambda: llama_2(normalizer=None, pre_tokenizer=metaspace("first", cuts=False)),
    "gemma": lambda: llama_2(
        [*SPECIAL, added("\n\n"), added("▁▁")],
        normalizer=replace(" ", "▁"),
        pre_tokenizer=split(" ", "MergedWithPrevious", kind="String"),
        decoder=sequence("decoders", replace("▁", " "), part("ByteFallback"), part("Fuse")),
    ),
    "phi-3": lambda: llama_2(FLAGGED),
    "llama-3": llama_3,
    "qwen": lambda: llama_3(normalizer=part("NFC"), post_processor=byte_level()),
    "added-tokens": lambda: llama_3(FLAGGED, normalizer=FOLDING),
    "prefix-space": lambda: llama_3(FLAGGED, pre_tokenizer=byte_level(prefix=True)),
    "merges-as-text": lambda: file(
        bpe("bytes", merges=[" ".join(merge) for merge in train("bytes")[1]]),
        pre_tokenizer=byte_level(),
    ),
    "unknown": lambda: file(bpe("pieces", unk_token="<unk>"), pre_tokenizer=metaspace("never")),
    "fused-unknown": lambda: file(bpe("pieces", unk_token="<unk>", fuse_unk=True)),
    "no-unknown": lambda: file(bpe("pieces")),
    "affixes": lambda: file(
        bpe(
            "affixes", unk_token="<unk>", continuing_subword_prefix="##", end_of_word_suffix="</w>"
        ),
        pre_tokenizer=WHITESPACE,
    ),
    "unigram": lambda: file(
        unigram(),
        normalizer=FOLDING,
        pre_tokenizer=metaspace("always"),
        decoder=metaspace("always"),
    ),
    "unigram-bytes": lambda: file(
        unigram(BYTE_TOKENS, byte_fallback=True),
        pre_tokenizer=metaspace("first"),
        decoder=sequence("decoders", part("ByteFallback"), metaspace("never")),
    ),
    "word-piece": lambda: file(
        word_piece(max_input_chars_per_word=9),
        pre_tokenizer=WHITESPACE,
        post_processor=part("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
        decoder=part("WordPiece", prefix="##", cleanup=False),
    ),
    "word-level": lambda: file(
        part("WordLevel", vocab=numbered(["<unk>", "<s>", "</s>", *WORDS]), unk_token="<unk>"),
        pre_tokenizer=part("Whitespace"),
    ),
    "strip-tokens": lambda: decoding(replace("▁+", " ", "Regex"), strip(2, 0)),
    "strip-fused": lambda: decoding(part("Fuse"), replace("▁", " "), strip(2, 0)),
}
for name, steps in {
    **{form: [part(form)] for form in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")},
    "accents": [part("NFD"), part("StripAccents")],
    "strip": [part("Strip", strip_left=True, strip_right=True)],
    "strip-right": [part("Strip", strip_left=False, strip_right=True)],
    "replace": [replace(r"\s{2,}", "_", "Regex"), replace("e", ""), replace("x*", "-", "Regex")],
    "bert": [bert_normalizer(True, True, None, True)],
    "bert-accents": [bert_normalizer(False, False, True, False)],
}.items():
    FILES[f"normalize-{name}"] = functools.partial(normalizing, *steps)
for name, step in {
    **{kind: part(kind) for kind in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")},
    **{f"digits-{each}": part("Digits", individual_digits=each) for each in (False, True)},
    **{f"punctuation-{way}": part("Punctuation", behavior=way) for way in BEHAVIORS},
    **{way: split(r"[\sa-e]", way) for way in BEHAVIORS},
    **{f"inverted-{way}": split(r"[\sa-e]", way, invert=True) for way in BEHAVIORS},
    "string": split(".", "Removed", kind="String"),
}.items():
    FILES[f"cut-{name}"] = functools.partial(cutting, step)
