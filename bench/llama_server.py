"""Starts llama.cpp's server for a benchmark, with float32 weights and a float32 cache."""

import contextlib
import http.client
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence

from server import ROOT
from streams import events


def is_ready(address: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=10)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def llama_server(repository: str, threads: int, streams: int, context: int) -> Iterator[str]:
    """Gives the address of a server that is ready. `context` is for each stream."""
    paths = subprocess.check_output([ROOT / "bench" / "llama_cpp.sh", repository], text=True)
    program, model = paths.splitlines()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"""--host 127.0.0.1 --port {port} --threads {threads} --parallel {streams}
        --ctx-size {streams * context} --threads-http {streams + 2} --cache-ram 0
        --cache-type-k f32 --cache-type-v f32 --flash-attn off --device none"""
    command = [program, "--model", model, *options.split()]
    address = f"127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_ready(address):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start:\n{log.read()}")
                time.sleep(0.2)
            yield address
        finally:
            process.kill()


def llama_tokens(address: str, prompt: Sequence[int], count: int) -> list[int]:
    """A greedy generation, which reuses nothing from an earlier one."""
    request = {
        "prompt": prompt,
        "n_predict": count,
        "samplers": ["top_k"],
        "top_k": 1,
        "ignore_eos": True,
        "cache_prompt": False,
        "stream": True,
    }
    return [token for event in events(address, "/completion", request) for token in event["tokens"]]
