"""Each side of the comparison runs a job of greedy generations that all begin at once."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from server import ROOT
from streams import events

FOLDER = ROOT / "bench" / "language"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stagepipe"


class Times(NamedTuple):
    """Seconds until every stream has its first token, and until it has its last."""

    first: float
    last: float


Side = Callable[[list[list[int]], int], Times]


def token_times(address: str, prompt: list[int], count: int) -> list[float]:
    request = {"input_ids": prompt, "max_tokens": count}
    times = [time.perf_counter() for _ in events(address, "/v2/models/m/generate_stream", request)]
    assert len(times) == count
    return times


def stagepipe(address: str) -> Side:
    def run(prompts: list[list[int]], count: int) -> Times:
        start = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as pool:
            streams = list(pool.map(lambda prompt: token_times(address, prompt, count), prompts))
        return Times(*(max(times[index] for times in streams) - start for index in (0, -1)))

    return run


@contextlib.contextmanager
def genai(folder: Path) -> Iterator[Callable[[int], Side]]:
    """A side for each size of the chunks that it reads prompts in; 0 reads them whole."""
    words = [CACHE / "language-env" / "bin" / "python", FOLDER / "genai_peer.py", folder]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def run(chunk: int, prompts: list[list[int]], count: int) -> Times:
            assert peer.stdin is not None
            assert peer.stdout is not None
            job = {"prompts": prompts, "new": count, "chunk": chunk}
            print(json.dumps(job), file=peer.stdin, flush=True)
            return Times(*json.loads(peer.stdout.readline()))

        yield lambda chunk: lambda prompts, count: run(chunk, prompts, count)


class LlamaCpp:
    """Its own benchmark program, which pays for neither HTTP nor sampling."""

    def __init__(self, repository: str) -> None:
        paths = subprocess.check_output([FOLDER / "llama_cpp.sh", repository], text=True)
        self._programs, self.model = map(Path, paths.splitlines())

    def side(self, *options: str) -> Side:
        def run(prompts: list[list[int]], count: int) -> Times:
            sizes = {"-npp": len(prompts[0]), "-ntg": count - 1, "-npl": len(prompts), "-c": 4096}
            words = [str(self._programs / "llama-batched-bench"), "-m", str(self.model), "-t", "2"]
            words += [str(word) for pair in sizes.items() for word in pair]
            words += ["--output-format", "jsonl", *options]
            lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout
            result = json.loads(
                lines[lines.index("{") : lines.rindex("}") + 1].replace("-nan", "0")
            )
            return Times(result["t_pp"], result["t"])

        return run

    def speculating(self, prompt: str, count: int, *options: object) -> float:
        """New tokens a second for one greedy stream."""
        words = [self._programs / "llama-speculative-simple", "-m", self.model, "-t", 2, "-td", 2]
        words += ["-p", prompt, "-n", count, "-c", 2048, "--temp", 0, *options]
        log = subprocess.run([*map(str, words)], capture_output=True, text=True, check=True).stderr
        return float(re.findall(r"decoded .* speed: *(\S+)", log)[-1])

    @contextlib.contextmanager
    def over_rpc(self) -> Iterator[Side]:
        """Split over two servers. They work in turn, so each gets both threads."""
        with contextlib.ExitStack() as stack:
            addresses = []
            for _ in range(2):
                with socket.create_server(("127.0.0.1", 0)) as probe:
                    port = probe.getsockname()[1]
                words = [str(self._programs / "ggml-rpc-server"), "-H", "127.0.0.1", "-t", "2"]
                quiet = subprocess.DEVNULL
                server = subprocess.Popen([*words, "-p", str(port)], stdout=quiet, stderr=quiet)
                stack.enter_context(server)
                stack.callback(server.kill)
                addresses.append(f"127.0.0.1:{port}")
            yield self.side("--rpc", ",".join(addresses), "-ngl", "999")
