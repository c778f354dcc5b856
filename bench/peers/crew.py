"""Starts a peer's workers, talks to them, and makes sure that they end."""

import contextlib
import os
import socket
import subprocess
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from .launch import HERE, Launch

GRACE_SECONDS = 10


class Crew:
    """The other end of workers/control.py. Call `close` even if `start` fails."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log = folder / "log"
        self._processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[Connection] = []

    def start(self, launch: Launch) -> None:
        address = str(self._folder / "control")
        environment = os.environ | {
            "TMPDIR": str(self._folder),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONFAULTHANDLER": "1",
        }
        with socket.socket(socket.AF_UNIX) as listener, self._log.open("ab") as log:
            listener.bind(address)
            listener.listen()
            for command in launch.commands:
                self._processes.append(
                    subprocess.Popen(
                        [*command, address],
                        cwd=HERE,
                        env=environment,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                    )
                )
            while len(self._connections) < launch.workers:
                self._await(listener)
                self._connections.append(Connection(listener.accept()[0].detach()))

    def ask(self, request: str, *arguments: object) -> list[Any]:
        """Puts the request to all workers at once, and returns their replies in no set order."""
        replies = []
        try:
            for connection in self._connections:
                connection.send((request, *arguments))
            for connection in self._connections:
                self._await(connection)
                replies.append(connection.recv())
        except (EOFError, ConnectionError) as error:
            # A worker hangs up before it prints why.
            self.close()
            raise self._failure() from error
        return replies

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def close(self) -> None:
        family = [psutil.Process(one.pid) for one in self._processes if one.poll() is None]
        for parent in list(family):
            family += parent.children(recursive=True)
        for connection in self._connections:
            connection.close()
        # Only an mpirun that is not killed removes its ranks' shared memory.
        for end in (psutil.Process.terminate, psutil.Process.kill):
            _, family = psutil.wait_procs(family, GRACE_SECONDS)
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
        for started in self._processes:
            started.wait()

    def _await(self, source: socket.socket | Connection) -> None:
        while not wait([source], timeout=1):
            if any(process.poll() is not None for process in self._processes):
                raise self._failure()

    def _failure(self) -> RuntimeError:
        log = self._log.read_text(errors="replace")
        return RuntimeError(f"a peer's worker ended:\n{log}")
