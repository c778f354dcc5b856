# ruff: noqa: RUF001
"""Seeded texts that tokenizers are likely to disagree on."""

import random

# New in Unicode 18, which `tokenizers` has for case, digits and punctuation, and utf8proc 2.11
# lacks. One test compares every other character, and the texts here leave these out.
UNICODE_18 = {
    *(0xA7DD, 0xA7E2, 0xAB6C, 0xAB6D, 0x1DF40, 0x1DF48, 0x1DF4A, 0x1DF4D, 0x1DF51),  # Capitals.
    *range(0x1DF68, 0x1DF7F, 2),
    *(0x1246F, *range(0x12475, 0x12480), *range(0x12550, 0x12687)),  # Cuneiform numbers.
    0x10ED0,
}

WORDS = """the of and to in is that it was for Hello World tokenizer running unbelievable don't I'm
we've they'll he'd it's YOU'RE 'S do not n't naïve café Straße İstanbul ΟΔΥΣΣΕΥΣ ǅ ﬁn Привет мир
שָׁלוֹם مَرْحَبًا नमस्ते ภาษาไทย 你好世界 こんにちは ｶﾞｷﾞ 한국어 각 Tiếng Việt
ＡＢＣ ㍿ ﷺ ™ ½ x² Ⅷ ٣٤
3.14 1,000,000 2024 a_b f(x); http://a.b/c?d=e ##ing ▁ ▁▁a Ġ <0x41> </w> ... !?
-- “a” ¿ 😀 👍🏽 👨‍👩‍👧
🇩🇪 ❤️ 1️⃣ <s <| |> [ ]""".split()  # noqa: SIM905
SPACES = [
    *[" "] * 12,
    *["", "", "", "  ", "    ", "\n", "\n\n", "\r\n", " \n ", "\t"],
    *"\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u200c\u200d\u2028\u202f\u3000\ufeff\ufffd",
]
BLOCKS = [
    *[(0, 0x80), (0x20, 0x7F), (0x80, 0x250), (0x300, 0x370), (0x370, 0x530), (0x590, 0x1000)],
    *[(0x1100, 0x1200), (0x1E00, 0x2200), (0x3000, 0x3400), (0x4E00, 0x5000), (0xAC00, 0xD7A4)],
    *[(0xF900, 0x10000), (0x1F1E6, 0x1FB00), (0, 0xD800), (0x10000, 0x20000), (0xE000, 0x110000)],
]


def fragment(rng, spellings):
    kind = rng.random()
    if kind < 0.45:
        return rng.choice(WORDS)
    if kind < 0.8:
        block = rng.choice(BLOCKS)
        codes = (rng.randrange(*block) for _ in range(rng.randint(1, 5)))
        return "".join(chr(code) for code in codes if code not in UNICODE_18)
    if kind < 0.88:
        marks = (chr(rng.randrange(0x300, 0x370)) for _ in range(rng.randint(1, 3)))
        return rng.choice(WORDS) + "".join(marks)
    if kind < 0.99:
        spelling = rng.choice(spellings or WORDS)
        return rng.choice([spelling, spelling, spelling, spelling[:-1], spelling.upper()])
    return rng.choice([*WORDS, " ", "\n", "a", "7"]) * rng.randint(10, 120)


def odd_texts(count, seed, spellings=()):
    """`spellings` are those of added tokens."""
    rng = random.Random(seed)
    parts = (lambda: rng.choice(SPACES), lambda: fragment(rng, spellings))
    return [
        "".join(parts[i % 2]() for i in range(rng.randrange(2), rng.randrange(24)))
        for _ in range(count)
    ]
