# ruff: noqa: RUF001
"""The reader of tokenizer.json, against Hugging Face's `tokenizers`."""

import base64
import itertools
import json
import random
import struct

import pytest
from tokenizers import Tokenizer

import tokenizer_files as files
from odd_texts import UNICODE_18, odd_texts
from tokenizer_driver import DOES_NOT_FIT, INVALID, UNSUPPORTED, ask
from tokenizer_files import FILES, added, llama_2, llama_3, part, replace, sequence, split
from zoo import download

REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
MORE_REAL = [
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
]
SMOL, _, BERT, _, T5 = REAL


class Both:
    """One file, for our reader and for theirs."""

    def __init__(self, path, name, resaved=False):
        if name in FILES:
            content = FILES[name]()
        else:
            content = json.loads(download(name, "tokenizer.json").read_bytes())
        text = json.dumps(content | {"truncation": None, "padding": None})
        theirs = Tokenizer.from_str(text)
        path.write_text(theirs.to_str() if resaved else text)
        self.path = path
        self.theirs = theirs.compile()
        self.spellings = [token["content"] for token in content["added_tokens"]]
        self.special = {t["id"]: t["content"] for t in content["added_tokens"] if t["special"]}

    def ask(self, requests):
        requests = list(requests)
        answers = ask(self.path, requests)
        assert len(answers) == len(requests), answers
        return answers

    def expected(self, call, first, second):
        if call == "decode":
            return self.theirs.decode(first, second)
        if call == "pair":
            encoding = self.theirs.encode((first, second))
        else:
            encoding = self.theirs.encode(first, add_special_tokens=second)
        return [encoding.ids, encoding.type_ids]

    def compare(self, requests):
        answers = self.ask(requests)
        for request, answer in zip(requests, answers, strict=True):
            assert answer == self.expected(*request), ascii(request)[:2000]
        return answers

    def odd_tokens(self, count, seed):
        """Pieces of real encodings, which cut characters, and tokens at random."""
        rng = random.Random(seed)
        size = self.theirs.get_vocab_size()
        for text in odd_texts(count, seed, self.spellings):
            tokens = self.theirs.encode(text).ids[rng.randrange(4) : rng.randrange(60)]
            for _ in range(rng.randrange(4)):
                tokens.insert(rng.randint(0, len(tokens)), rng.randrange(size))
            yield tokens

    def compare_on_odd_texts(self, count, seed):
        texts = odd_texts(count, seed, self.spellings)
        requests = [["encode", text, i % 4 > 0] for i, text in enumerate(texts)]
        requests += [["pair", *pair] for pair in itertools.pairwise(texts[: count // 10])]
        lists = [self.theirs.encode(text).ids for text in texts]
        lists += self.odd_tokens(count // 4, seed + 1)
        self.compare(requests + [["decode", ids, i % 2 == 0] for i, ids in enumerate(lists)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tokenizer.json"


def answers(path, content, *requests):
    path.write_text(json.dumps(content))
    return ask(path, requests)


@pytest.mark.parametrize("name", [*REAL, *FILES])
def test_odd_texts(path, name):
    Both(path, name).compare_on_odd_texts(1000 if name in REAL else 300, seed=0)


@pytest.mark.parametrize("name", [SMOL, BERT, T5, "mistral", "llama-3", "prefix-space", "unigram"])
def test_files_of_format_2(path, name):
    both = Both(path, name, resaved=True)
    assert json.loads(path.read_bytes())["version"] == "2.0"
    both.compare_on_odd_texts(300, seed=0)


def test_ways_of_equal_score_are_settled_alike(path):
    runs = [unit * count for unit in ("in", "-", "ha", "0") for count in range(3, 200, 7)]
    Both(path, T5).compare([["encode", run, True] for run in runs])


@pytest.mark.full
@pytest.mark.parametrize("name", [*REAL, "llama-2"])
def test_100_000_odd_texts(path, name):
    both = Both(path, name)
    for seed in range(10, 20):
        both.compare_on_odd_texts(10_000, 2 * seed)


@pytest.mark.full
@pytest.mark.parametrize("name", [*MORE_REAL, *FILES])
def test_more_odd_texts(path, name):
    Both(path, name, resaved=name in MORE_REAL[1:2]).compare_on_odd_texts(3000, seed=2)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        *[SMOL, T5, "llama-3", "normalize-NFKC", "normalize-accents", "normalize-bert"],
        *["cut-Whitespace", "cut-BertPreTokenizer", "cut-punctuation-Contiguous"],
    ],
)
def test_every_character(path, name):
    planes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000), 0xF0000, 0x10FFFF]
    texts = [f"a{chr(code)}a " for code in planes if code not in UNICODE_18]
    Both(path, name).compare([["encode", "".join(t), True] for t in itertools.batched(texts, 50)])


@pytest.mark.parametrize("name", ["llama-2", "qwen", "unigram", "word-piece"])
def test_long_words(path, name):
    texts = ["a" * 50_000, " " * 50_000 + "x", "the" * 20_000, "e" + "\u0301\u0323" * 10_000]
    Both(path, name).compare([["encode", text, True] for text in texts])


@pytest.mark.parametrize("name", [SMOL, BERT, T5, "llama-2", "unigram-bytes", "strip-fused"])
@pytest.mark.parametrize("skip", [False, True])
def test_a_stream_joins_to_the_decoded_text(path, name, skip):
    """The driver's answers are read as strict UTF-8, piece by piece."""
    both = Both(path, name)
    prompt = both.theirs.encode("Tell me", add_special_tokens=False).ids
    cases = list(zip(itertools.cycle([[], prompt]), both.odd_tokens(400, seed=4)))
    streams = both.ask(["stream", tail, tokens, skip] for tail, tokens in cases)
    for (tail, tokens), pieces in zip(cases, streams, strict=True):
        assert both.theirs.decode(tail) + "".join(pieces) == both.theirs.decode(tail + tokens, skip)


def test_streams_hold_back_only_what_may_change(path):
    def streams(content, spell, *cases):
        vocab = content["model"]["vocab"]
        ids = [[[vocab[spell(byte)] for byte in side] for side in case] for case in cases]
        return answers(path, content, *(["stream", *case, True] for case in ids))

    euro = "€".encode()
    cases = (
        (b"", euro + b"a"),
        (b"", euro[:2]),
        (euro[:2], euro[2:]),
        (euro[1:] + b"a", b"\xff\x80"),
    )
    assert streams(llama_3(), files.ALPHABET.get, *cases) == [
        ["", "", "€", "a", ""],
        ["", "", "\ufffd"],
        ["€", ""],
        ["\ufffd", "\ufffd", ""],
    ]
    cases = (*cases, (b"\n", euro))
    assert streams(llama_2(), lambda b: "a" if b == 97 else files.BYTE_TOKENS[b], *cases) == [
        ["", "", "", "€a", ""],
        ["", "", "\ufffd\ufffd"],
        ["", "€"],
        ["\ufffd", "\ufffd", ""],
        ["", "", "", "€"],
    ]


def test_a_fused_end_is_stripped_only_at_the_end(path):
    content = files.decoding(replace("▁", " "), part("Fuse"), files.strip(0, 2))
    tokens = [content["model"]["vocab"][token] for token in "a▁b▁▁▁"]
    assert answers(path, content, ["stream", [], tokens, True], ["decode", tokens, True]) == [
        ["a", "", " b", "", "", " ", ""],
        "a b ",
    ]


@pytest.mark.parametrize("name", ["llama-2", "llama-3", "unigram-bytes", "word-piece"])
def test_tokens_one_by_one(path, name):
    both = Both(path, name)
    vocab = both.theirs.get_vocab()
    assert both.ask([["size"], ["find", "no such token"]]) == [len(vocab), -1]
    assert both.ask(["find", token] for token in vocab) == list(vocab.values())
    special = both.ask(["special", token] for token in range(-1, len(vocab) + 1))
    assert [token for token, flag in enumerate(special, -1) if flag] == list(both.special)
    tokens = both.theirs.encode("a of the 😀 שלום\n\x7f running", add_special_tokens=False).ids
    first, rest = tokens[:1], tokens[1:]
    joined = b"".join(map(bytes, both.ask(["bytes", token] for token in rest)))
    assert both.theirs.decode(first, False) + joined.decode() == both.theirs.decode(tokens, False)


def test_stop_strings_cut_at_every_place(path):
    def expected(stops, text):
        """What can be released of `text`, and whether it stops."""
        stops = list(filter(None, stops))
        for end in range(len(text) + 1):
            if hits := [len(stop) for stop in stops if text[:end].endswith(stop)]:
                return text[: end - max(hits)], True
        open_at = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in stops))
        return text[: next(open_at, None)], False

    def word(most):
        return "".join(rng.choices("aaé😀", k=rng.randint(0, most)))

    rng = random.Random(0)
    cases = []
    for _ in range(400):
        stops, text = [word(6) for _ in range(rng.randrange(4))], word(14)
        cases += [(stops, [text[:cut], text[cut:]]) for cut in range(len(text))]
        cases.append((stops, list(text)))
    results = answers(path, llama_2(), *(["stop", *case] for case in cases))
    for (stops, pieces), (released, stopped) in zip(cases, results, strict=True):
        for count in range(len(pieces) + 1):
            assert "".join(released[:count]) == expected(stops, "".join(pieces[:count]))[0]
        text, hit = expected(stops, "".join(pieces))
        assert ("".join(released), stopped) == (text if hit else "".join(pieces), hit)


GUARDED = [SMOL, T5, "llama-2", "llama-2-normalized", "mistral", "added-tokens", "unigram"]


@pytest.mark.parametrize("name", [*GUARDED, "unigram-bytes", "word-piece", "word-level"])
def test_a_users_text_never_gives_a_special_token(path, name):
    both = Both(path, name)
    spellings = list(both.special.values())[:8]
    wide = ["".join(chr(ord(letter) + 0xFEE0) for letter in text) for text in spellings]
    texts = odd_texts(300, 6, spellings + wide) + spellings + wide
    for text, tokens in zip(texts, both.ask(["prompt", ["", t]] for t in texts), strict=True):
        assert not both.special.keys() & tokens, text
        plain = both.theirs.encode(text, add_special_tokens=False).ids
        assert tokens == plain or both.special.keys() & plain, text
    # One byte of a user's is enough. The template's own characters may well be unknown.
    cases = [(t, i) for t in spellings if t != "<unk>" for i in range(len(t))]
    results = both.ask(["prompt", [" " + t[:i], t[i], t[i + 1 :]]] for t, i in cases)
    for (text, _), tokens in zip(cases, results, strict=True):
        assert text not in map(both.special.get, tokens)


@pytest.mark.parametrize("name", GUARDED)
def test_the_templates_tokens_stay_beside_a_users_text(path, name):
    both = Both(path, name)
    token = "<|im_end|>" if name == SMOL else "<Late>" if name == "added-tokens" else "</s>"
    cases = [[f"{token} ", text, f" {token}"] for text in ("Hello", "Ａﬁn é", "the  .")]
    cases += [[token, "é", token], [text := "\x01😀" + token], [text, ""]]
    expected = [both.theirs.encode("".join(c), add_special_tokens=False).ids for c in cases]
    assert both.ask(["prompt", parts] for parts in cases) == expected


@pytest.mark.parametrize("name", [SMOL, "llama-2", "llama-3", "unigram-bytes"])
def test_a_users_spelling_of_a_special_token_stays_text(path, name):
    both = Both(path, name)
    token = "<|im_end|>" if name == SMOL else "</s>"
    [tokens] = both.ask([["prompt", ["a ", f"{token}b{token}", token]]])
    assert both.theirs.decode(tokens, True).lstrip() == f"a {token}b{token}"
    assert both.special[tokens[-1]] == token


def test_a_control_token_that_is_not_special_is_guarded_too(path):
    content = llama_3([added("<tool>") | {"control": True}])
    [[tool], spelled] = answers(path, content, ["prompt", ["<tool>"]], ["prompt", ["", "<tool>"]])
    assert tool not in spelled


def test_a_byte_order_mark_is_accepted(path):
    path.write_text(json.dumps(llama_2()), encoding="utf-8-sig")
    assert ask(path, [["find", "</s>"]]) == [2]


def with_model(**changes):
    content = llama_2()
    return content | {"model": content["model"] | changes}


def charsmap(data):
    encoded = base64.b64encode(data).decode()
    return llama_2(normalizer=part("Precompiled", precompiled_charsmap=encoded))


def nested(depth):
    return sequence("normalizers", nested(depth - 1)) if depth else part("NFC")


def cut_at(pattern):
    return llama_3(pre_tokenizer=split(pattern))


REFUSED_FILES = {
    "normalizer 'Nmt'": (UNSUPPORTED, lambda: files.normalizing(part("Nmt"))),
    "pre_tokenizer 'UnicodeScripts'": (UNSUPPORTED, lambda: files.cutting(part("UnicodeScripts"))),
    "post_processor 'New'": (UNSUPPORTED, lambda: llama_2(post_processor=part("New"))),
    "decoder 'CTC'": (UNSUPPORTED, lambda: files.decoding(part("CTC"))),
    "model 'New'": (UNSUPPORTED, lambda: with_model(type="New")),
    "version '3.0'": (UNSUPPORTED, lambda: llama_2(version="3.0")),
    "behavior 'New'": (UNSUPPORTED, lambda: files.cutting(split("a", "New"))),
    "dropout": (UNSUPPORTED, lambda: with_model(dropout=0.1)),
    "fused": (UNSUPPORTED, lambda: files.decoding(part("Fuse"), replace("ab", ""))),
    "calls a group": (UNSUPPORTED, lambda: cut_at(r"(a)\g<1>")),
    "fancy_regex": (UNSUPPORTED, lambda: cut_at({"pattern": "[$]a$", "syntax": "fancy_regex"})),
    "must be an object": (INVALID, list),
    "lacks 'nothing'": (INVALID, lambda: with_model(merges=["a nothing"])),
    "not two tokens": (INVALID, lambda: with_model(merges=["a"])),
    "at most": (INVALID, lambda: with_model(vocab={"a": 2**40})),
    "whole number": (INVALID, lambda: with_model(vocab={"a": -1})),
    "2048 bytes": (INVALID, lambda: with_model(vocab={"a" * 3000: 0})),
    "64 steps": (INVALID, lambda: files.normalizing(*[files.FOLDING] * 33)),
    "deep": (INVALID, lambda: files.normalizing(nested(50))),
    "the pattern '('": (INVALID, lambda: cut_at("(")),
    "depth limit": (INVALID, lambda: cut_at("(" * 99 + ")" * 99)),
    "damaged": (INVALID, lambda: charsmap(struct.pack("<II", 400, 0))),
}


@pytest.mark.parametrize("words", REFUSED_FILES)
def test_a_file_is_refused_by_name(path, words):
    kind, content = REFUSED_FILES[words]
    [answer] = answers(path, content())
    assert answer["kind"] == kind
    assert words in answer["error"]


DOUBLING = [replace("a", "aa")] * 60
REFUSED_CALLS = {
    "not UTF-8 at byte 1": (INVALID, llama_2, ["encode", [97, 0xC3], True]),
    "not UTF-8 at byte 0": (INVALID, llama_2, ["pair", "a", [0xED, 0xA0, 0x80]]),
    "no token -1": (INVALID, llama_2, ["decode", [-1], True]),
    "no token 4294967296": (INVALID, llama_2, ["stream", [], [2**32], True]),
    "no token 4": (INVALID, lambda: with_model(vocab={"a": 5}, merges=[]), ["bytes", 4]),
    "out of place": (INVALID, lambda: cut_at(r"(?<=\Ka)"), ["encode", "aa", True]),
    "longer than": (DOES_NOT_FIT, lambda: files.normalizing(*DOUBLING), ["encode", "a", True]),
    "makes th": (DOES_NOT_FIT, lambda: files.decoding(*[replace("s", "ss")] * 60), ["bytes", 1]),
    "too long": (DOES_NOT_FIT, lambda: cut_at("(a|aa)+$"), ["encode", "a" * 200 + "b", True]),
}


@pytest.mark.parametrize("words", REFUSED_CALLS)
def test_a_call_is_refused_and_the_next_is_answered(path, words):
    kind, content, request = REFUSED_CALLS[words]
    answer, after = answers(path, content(), request, ["special", 1])
    assert answer["kind"] == kind
    assert words in answer["error"]
    assert after is True
