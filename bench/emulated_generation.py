"""Generation on 8 real ranks and few cores. The packed path runs as usual, and frames have
SmolLM2-1.7B's width, but each layer sleeps for what one of that model's takes on one thread. These
figures are emulated. Exits with 1 if a target is missed.
"""

import argparse
import tempfile
from pathlib import Path

import sleeper
from server import bench
from targets import Targets

LAYERS = 24
# Of a layer: 1.9 ms for one token, and 7.3 ms for 16.
STEP_SECONDS, TOKEN_SECONDS = 1.5e-3, 0.36e-3


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        model = sleeper.decoder(Path(folder) / "emulated.onnx", LAYERS, STEP_SECONDS, TOKEN_SECONDS)

        def rate(ranks: int, streams: int) -> float:
            cuts = [f"--cut-after=h{LAYERS * i // ranks}" for i in range(1, ranks)]
            sizes = ["--streams", streams, "--max-sequences", streams, "--max-context", 256]
            once = ["--seconds", 0.01, "--repeats", 1, "--threads", 1]
            (run,) = bench(model, str(ranks), *sleeper.OP_LIBRARY, *cuts, *sizes, *once)
            return float(run["items_per_second"])

        alone = rate(1, 16)
        targets.show("emulated: tokens a second, 16 streams on 1 rank", [round(alone, 1)])
        title = "emulated: efficiency on 8 ranks, with"
        targets.at_least(f"{title} 16 streams each", [rate(8, 128) / alone / 8], 0.9)
        targets.show(f"{title} 16 streams in all", [round(rate(8, 16) / alone / 8, 2)])
    targets.finish()


if __name__ == "__main__":
    main()
