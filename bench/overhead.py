"""What stagepipe itself costs: a model that does nothing, on 2 ranks. Then a million requests, good
and bad, for leaks. Exits with 1 if a target is missed.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

import onnx

from server import BUILD, ROOT, STAGEPIPE, Server, bench, command
from targets import Targets

MODEL = """<ir_version: 9, opset_import: ["" : 17]>
nothing (int32[1] x) => (int32[1] y) { a = Identity(x) y = Div(a, a) }"""


def body(**changes: object) -> str:
    return json.dumps(
        {"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": [1]} | changes]}
    )


def load(url: str, bodies: list[str], seconds: int, folder: Path) -> tuple[int, int, float]:
    """Posts the bodies in turn. Returns the replies, those that were errors, and their rate."""
    texts = ", ".join(f"[==[{text}]==]" for text in bodies)
    (folder / "load.lua").write_text(f"""
        local requests, turn = {{}}, 0
        function init()
          for i, body in ipairs({{{texts}}}) do requests[i] = wrk.format("POST", nil, nil, body) end
        end
        function request() turn = turn % #requests + 1 return requests[turn] end""")
    words = [
        "-t1",
        "-c64",
        f"-d{seconds}",
        "-s",
        str(folder / "load.lua"),
        url + "/v2/models/m/infer",
    ]
    said = subprocess.check_output([str(ROOT / "bench" / "wrk.sh"), *words], text=True)

    def figure(pattern: str) -> float:
        return sum(map(float, re.findall(pattern, said)))

    return (
        int(figure(r"(\d+) requests in")),
        int(figure(r"3xx responses: (\d+)")),
        figure(r"Requests/sec: +(\S+)"),
    )


def rates(model: Path, rounds: int, targets: Targets) -> None:
    subprocess.run([ROOT / "deploy" / "build.sh", "bare_server"], check=True, capture_output=True)
    direct, ours, bare = [], [], []
    with (
        Server(model, ranks=2) as server,
        subprocess.Popen(
            [BUILD / "tests" / "bare_server"], stdout=subprocess.PIPE, text=True
        ) as echo,
    ):
        try:
            assert echo.stdout is not None
            echo_url = f"http://127.0.0.1:{int(echo.stdout.readline())}"
            for _ in range(rounds):
                direct.append(bench(model, "2", "--seconds", 2)[0]["items_per_second"])
                _, errors, rate = load(server.url, [body()], 2, model.parent)
                assert errors == 0
                ours.append(rate)
                bare.append(load(echo_url, [body()], 2, model.parent)[2])
        finally:
            echo.terminate()
    targets.at_least("microbatches a second", direct, 20_000)
    targets.at_least("requests a second over HTTP", ours, 10_000)
    targets.show("a bare Beast server's", bare)


def beside(model: Path, other: Path, rounds: int, targets: Targets) -> None:
    """This build's rates over those of another build's program."""

    def direct(program: Path | str) -> float:
        words = command(["bench", model, "--ranks", 2, "--seconds", 1, "--json"], program=program)
        printed = subprocess.check_output(words, stderr=subprocess.DEVNULL)
        return float(json.loads(printed)["runs"][0]["items_per_second"])

    def served(program: Path | str) -> float:
        with Server(model, ranks=2, program=program) as server:
            return load(server.url, [body()], 2, model.parent)[2]

    for name, measure in {"microbatches": direct, "requests over HTTP": served}.items():
        ratios = []
        for turn in range(rounds):
            rates = {each: measure(each) for each in (STAGEPIPE, other)[:: 1 if turn % 2 else -1]}
            ratios.append(rates[STAGEPIPE] / rates[other])
        targets.at_least(f"{name}, over the other build's", ratios, 0.95)


def soak(model: Path, count: int, targets: Targets) -> None:
    mixed = [body()] * 5 + [body(data=[0]), body(shape="1"), body(name="z"), body()[:-9], ""]
    with Server(model, ranks=2) as server:
        load(server.url, mixed, 5, model.parent)
        before = [process.memory_info().rss for process in server.family]
        answered = 0
        while answered < count:
            replies, errors, _ = load(server.url, mixed, 5, model.parent)
            assert abs(errors / replies - 0.5) < 0.01
            answered += replies
        growth = [
            process.memory_info().rss / rss
            for process, rss in zip(server.family, before, strict=True)
        ]
    targets.at_most(
        f"the largest growth of a process, over {answered} requests", [max(growth)], 1.02
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--beside", type=Path, help="only compare with this other stagepipe")
    arguments = parser.parse_args()
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "nothing.onnx"
        onnx.save(onnx.parser.parse_model(MODEL.replace("Div(a, a)", "Identity(a)")), model)
        if arguments.beside:
            beside(model, arguments.beside, arguments.rounds, targets)
            targets.finish()
        rates(model, arguments.rounds, targets)
        onnx.save(onnx.parser.parse_model(MODEL), model)
        soak(model, arguments.requests, targets)
    targets.finish()


if __name__ == "__main__":
    main()
