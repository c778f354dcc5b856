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
from tokenizer_driver import ask

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
ROUNDS = 3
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


def compare(file: Path, texts: list[str]) -> tuple[float, float]:
    """Our best seconds, and theirs."""
    our, their = (min(side(file, texts) for _ in range(ROUNDS)) for side in (ours, theirs))
    if our[1] != their[1]:
        sys.exit("the tokens differ")
    return our[0], their[0]


def main() -> None:
    tokenizers.set_max_threads(1)
    paths = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[!.b]*/**/*.cpp"))]
    corpus = "".join(path.read_text() for path in paths)
    texts = [corpus[start : start + 2000] for start in range(0, len(corpus), 2000)]
    megabytes = len(corpus.encode()) / 1e6
    word = "".join(random.Random(0).choices(string.ascii_lowercase, k=1_000_000))
    met = True
    print(f"{megabytes:.2f} MB of text, and tokenizers {tokenizers.__version__}")
    print("model                   MB/s  theirs  1 MB word, ms  theirs  a quarter, ms")
    for name in MODELS:
        file = Path(hf_hub_download(name, "tokenizer.json"))
        our, their = compare(file, texts)
        our_word, their_word = compare(file, [word])
        quarter = min(ours(file, [word[:250_000]])[0] for _ in range(ROUNDS))
        met = met and our <= their and our_word <= 8 * quarter
        print(
            f"{name.split('/')[1]:21}  {megabytes / our:5.1f}  {megabytes / their:6.1f}"
            f"  {our_word * 1e3:13.1f}  {their_word * 1e3:6.1f}  {quarter * 1e3:13.1f}"
        )
    print("targets met" if met else "a target was missed")
    sys.exit(not met)


if __name__ == "__main__":
    main()
