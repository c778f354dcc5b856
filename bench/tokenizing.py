"""How fast text becomes tokens on one thread, beside Hugging Face's `tokenizers`.

The targets: at least its speed on this repository's prose and code, which neither has seen before;
and for one word of 1 MB, at most 8 times the time of a quarter of it.
Exits with 1 if one is missed.
"""

import random
import string
import sys
import time
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download

from server import ROOT
from targets import Targets
from tokenizer_driver import ask

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
ROUNDS = 15
# Encoded before the clock starts, so that both have made their tables.
WARM_UP = "Warm up, café."


def ours(file: Path, texts: list[str]) -> tuple[float, int]:
    """Seconds of processor time, and tokens."""
    seconds, tokens = ask(file, [["time", [WARM_UP]], ["time", texts]])[1]
    return seconds, tokens


def theirs(file: Path, texts: list[str]) -> tuple[float, int]:
    tokenizer = tokenizers.Tokenizer.from_file(file).compile()
    tokenizer.encode(WARM_UP)
    start = time.process_time()
    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    return time.process_time() - start, tokens


def compare(file: Path, texts: list[str], rounds: int) -> tuple[list[float], list[float]]:
    """For each round, our seconds, and our speed over theirs."""
    pairs = []
    for turn in range(rounds):
        results = {side: side(file, texts) for side in (ours, theirs)[:: 1 if turn % 2 else -1]}
        if results[ours][1] != results[theirs][1]:
            sys.exit("the tokens differ")
        pairs.append((results[ours][0], results[theirs][0]))
    return [own for own, _ in pairs], [other / own for own, other in pairs]


def main() -> None:
    tokenizers.set_max_threads(1)
    paths = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[!.b]*/**/*.cpp"))]
    corpus = "".join(path.read_text() for path in paths)
    texts = [corpus[start : start + 2000] for start in range(0, len(corpus), 2000)]
    megabytes = len(corpus.encode()) / 1e6
    word = "".join(random.Random(0).choices(string.ascii_lowercase, k=1_000_000))
    targets = Targets()
    print(f"{megabytes:.2f} MB of text, and tokenizers {tokenizers.__version__}")
    for name in MODELS:
        file, label = Path(hf_hub_download(name, "tokenizer.json")), name.split("/")[1]
        seconds, ratios = compare(file, texts, ROUNDS)
        targets.show(f"{label}: our MB a second", [megabytes / each for each in seconds])
        targets.at_least(f"{label}: over theirs", ratios, 1)
        whole, ratios = compare(file, [word], 3)
        targets.show(f"{label}: over theirs, on a word of 1 MB", ratios)
        growth = [each / ours(file, [word[:250_000]])[0] for each in whole]
        targets.at_most(f"{label}: that word's time, over a quarter's", growth, 8)
    targets.finish()


if __name__ == "__main__":
    main()
