"""Several test hosts, and stagepipe on the first of them."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

from server import STAGEPIPE, Server, command

from . import ssh
from .host import DISK, ENVIRONMENT, Host
from .switch import Switch

TOOLS = ("ip", "tc", "unshare", "nsenter", "ssh", "ssh-keygen", "sshd")


def why_unavailable() -> str | None:
    if os.geteuid() != 0:
        return "test hosts need root"
    if missing := [tool for tool in TOOLS if shutil.which(tool) is None]:
        return (
            f"test hosts need {', '.join(missing)}: install iproute2, util-linux and openssh-server"
        )
    trial = subprocess.run(
        ["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"],
        capture_output=True,
        text=True,
    )
    return f"test hosts need namespaces: {trial.stderr.strip()}" if trial.returncode else None


class Cluster:
    """Inside `with`, the calling thread, and what it starts, has only the first host's network."""

    hostfile = DISK / "hostfile"

    def __init__(self, count: int = 4) -> None:
        self._count = count

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="test-hosts-")))
            switch = stack.enter_context(contextlib.closing(Switch()))
            self.hosts = [Host(number, folder, switch) for number in range(self._count)]
            self.first, *self.others = self.hosts
            addresses = {host.name: host.address for host in self.hosts}
            ssh.write_folder(folder / "ssh", addresses, ENVIRONMENT)
            self.write_hostfile([1] * self._count)
            for host in self.hosts:
                stack.callback(host.power_off)
                host.power_on()
            outside = stack.enter_context(open("/proc/thread-self/ns/net"))
            with self.first.network_namespace().open() as inside:
                os.setns(inside, os.CLONE_NEWNET)
            stack.callback(os.setns, outside, os.CLONE_NEWNET)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def write_hostfile(self, slots: list[int]) -> None:
        lines = [f"{self.hosts[index].name} slots={count}\n" for index, count in enumerate(slots)]
        (self.first.disk / self.hostfile.name).write_text("".join(lines))
        self._ranks = sum(slots)

    def put(self, model: Path, host: Host | None = None) -> Path:
        """Copies it to one host's disk, by default the first's, and returns its path there."""
        shutil.copy2(model, (host or self.first).disk / "models")
        return DISK / "models" / model.name

    def shape(self, bits_per_second: float | None) -> None:
        for host in self.hosts:
            host.shape(bits_per_second)

    def serve(self, model: Path | None, *options: Any, program: str | Path = STAGEPIPE) -> Server:
        """With a rank in each slot."""
        return Server(
            model,
            *("--hostfile", self.hostfile, *options),
            ranks=self._ranks,
            wrapper=self.first.wrapper(),
            program=program,
        )

    def stagepipe(self, *arguments: Any) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, with a rank in each slot."""
        return subprocess.run(
            command(
                [*arguments, "--hostfile", self.hostfile], self._ranks, wrapper=self.first.wrapper()
            ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=170,
        )

    def running(self) -> list[Host]:
        return [host for host in self.hosts if host.is_on]

    def leftovers(self) -> list[str]:
        return [each for host in self.running() for each in host.leftovers()]
