"""Many real ranks on few cores: their stages sleep for BERT-base's measured time at 128 tokens, and
pass frames of its size. These figures are emulated. Exits with 1 if a target is missed.
"""

import argparse
import tempfile
from pathlib import Path

import sleeper
from peers import Peer
from server import bench
from targets import Targets

FRAME = "1, 128, 768"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--svg", type=Path, help="where to save the plot")
    arguments = parser.parse_args()
    with Peer("single", "bert-128") as peer:
        whole = peer.latency_seconds(3)
    options = [*sleeper.OP_LIBRARY, "--threads", 1, "--seconds", arguments.seconds]

    targets = Targets()
    targets.show("emulated: milliseconds for the whole model", [1e3 * whole])
    with tempfile.TemporaryDirectory() as folder:
        model = sleeper.without_weights(Path(folder) / "emulated-bert.onnx", 32, whole / 32, FRAME)
        plot = ["--svg", arguments.svg] if arguments.svg else []
        efficiency = {
            run["ranks"]: run["efficiency"] for run in bench(model, "1,4,8,16,32", *options, *plot)
        }
        targets.at_least("emulated: efficiency on 16 ranks", [efficiency[16]], 0.95)
        targets.at_least("emulated: efficiency on 32 ranks", [efficiency[32]], 0.90)

        model = sleeper.without_weights(Path(folder) / "fine.onnx", 60, whole / 60, FRAME)
        (alone,) = bench(model, "1", *options)
        ideal = 7.5 * alone["items_per_second"]
        slow = {"STAGEPIPE_SLOW_RANK": "3", "XDG_CACHE_HOME": folder}
        (blind,) = bench(model, "8", *options, environment=slow)
        (measured,) = bench(model, "8", *options, "--calibrate", environment=slow)
    name = "emulated: 8 ranks, one at half speed, to the ideal"
    targets.show(name, [blind["items_per_second"] / ideal])
    targets.at_least(
        "emulated: the same with --calibrate", [measured["items_per_second"] / ideal], 0.9
    )
    targets.finish()


if __name__ == "__main__":
    main()
