"""Starts `stagepipe serve` for a benchmark or a test, and makes sure that it ends."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the oracle and the peers.

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STAGEPIPE_BUILD", ROOT / "build"))
STAGEPIPE = str(BUILD / "bin" / "stagepipe")
MPICH = os.environ.get("STAGEPIPE_MPICH")  # Its prefix, if the build uses that MPI.


def mpirun(ranks: int) -> list[str]:
    """A plain mpirun, set up for one host that may have fewer cores than ranks."""
    if MPICH:
        return [f"{MPICH}/bin/mpirun", "-n", str(ranks)]
    return [
        str(ROOT / ".toolchain" / "bin" / "mpirun"),
        *f"-n {ranks} --allow-run-as-root --oversubscribe --bind-to none --stdin none".split(),
        *["--mca", "pml", "ob1", "--mca", "btl", "self,sm", "--prtemca", "plm_ssh_agent", "false"],
    ]


def command(
    arguments: list[Any],
    ranks: int | None = None,
    plain: bool = False,
    wrapper: Sequence[str] = (),
    program: str | Path = STAGEPIPE,
) -> list[str]:
    """`plain` puts mpirun around the command; otherwise the command starts its own ranks."""
    words = [*wrapper, str(program), *map(str, arguments)]
    if ranks is None:
        return words
    return [*mpirun(ranks), *words] if plain else [*words, "--ranks", str(ranks)]


def bench(model: Path, ranks: str, *options: Any, environment: dict[str, str] | None = None) -> Any:
    """The runs of `stagepipe bench`."""
    words = command(["bench", model, "--ranks", ranks, "--json", *options])
    result = subprocess.run(
        words, capture_output=True, text=True, env=os.environ | (environment or {})
    )
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout)["runs"]


class Server:
    """Serves `model` as `name` on a free port of this host. It is ready when the call returns.

    Without a model, the options must name a repository.
    """

    def __init__(
        self,
        model: Path | None,
        *options: Any,
        ranks: int | None = None,
        plain: bool = False,
        environment: dict[str, str] | None = None,
        wrapper: Sequence[str] = (),
        name: str = "m",
        program: str | Path = STAGEPIPE,
        own_session: bool = True,
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        served = [model, "--name", name] if model else []
        self.process = subprocess.Popen(
            command(
                ["serve", *served, "--listen", "127.0.0.1:0", *options],
                ranks,
                plain,
                wrapper,
                program,
            ),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | (environment or {}),
            start_new_session=own_session,
        )
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line.startswith("ready http"):
            self.process.wait()
            raise RuntimeError(f"the server did not start:\n{line}{self.log()}")
        self.url = line.split()[1]
        self.address = self.url.removeprefix("http://")
        self.family = [psutil.Process(self.process.pid)]
        self.family += self.family[0].children(recursive=True)

    def get(self, path: str) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path) as reply:
            return json.load(reply)

    @property
    def grpc_address(self) -> str:
        # mpirun passes stderr on by itself, so this line may come after stdout's "ready".
        deadline = time.monotonic() + 30
        while not (found := re.search(r"gRPC is at (\S+)\s", self.log())):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the server names no gRPC address:\n{self.log()}")
            time.sleep(0.01)
        return found[1]

    def ranks(self) -> Any:
        return self.get("/api/v1/memory")["ranks"]

    def log(self) -> str:
        # The server shares the file's offset, and would write wherever a seek had left it.
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.process.poll() is None:
                subprocess.run(
                    command(["stop", "--url", self.url]), capture_output=True, timeout=60
                )
            self.process.communicate(timeout=60)
        finally:
            for process in self.family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._log.close()
