"""One test host: its own name, network, processes, /tmp, /dev/shm and disk, and an sshd."""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Any

import psutil

from server import ROOT, STAGEPIPE

from . import ssh
from .switch import Switch, shaping

# Where boot.sh shows each host its own disk.
DISK = Path("/run/disk")
ENVIRONMENT = {
    "HOME": f"{DISK}/home",
    "XDG_CACHE_HOME": f"{DISK}/cache",
    "TMPDIR": "/tmp",
    "PATH": f"{ssh.FOLDER}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "RES_OPTIONS": "attempts:0",  # There is no name server to ask.
}
INSTALLATIONS = [ROOT, Path(STAGEPIPE).resolve().parent.parent]


class Host:
    """It starts switched off. Only `disk` and its link's speed outlast a power cut."""

    def __init__(self, number: int, folder: Path, switch: Switch) -> None:
        self.name = f"host{number}"
        self.address = f"10.77.0.{number + 1}"
        self.disk = folder / self.name
        self.weight_cache = self.disk / "cache" / "stagepipe" / "weights"
        self._mac = f"02:00:00:00:00:{number + 1:02x}"
        self._ssh_folder = folder / "ssh"
        self._switch = switch
        self._bits_per_second: float | None = None
        self._unshare: subprocess.Popen[bytes] | None = None
        for name in ("home", "cache", "models"):
            (self.disk / name).mkdir(parents=True)

    @property
    def is_on(self) -> bool:
        return self._unshare is not None

    def power_on(self) -> None:
        namespaces = ["--net", "--pid", "--mount", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        boot = [Path(__file__).with_name("boot.sh"), self.name, self.disk, self._ssh_folder]
        unshare = subprocess.Popen(
            ["unshare", *namespaces, *map(str, [*boot, *INSTALLATIONS])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert unshare.stdout is not None
        if not unshare.stdout.readline():
            unshare.communicate()
            raise RuntimeError(f"{self.name} did not start; its reason is above")
        self._unshare = unshare
        (init,) = psutil.Process(unshare.pid).children()
        self._proc = Path(f"/proc/{init.pid}")
        self._at_boot = self._temporary_files()
        self._switch.plug(self.name, init.pid, self._mac)
        self.run("sh", "-c", f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        self.shape(self._bits_per_second)

    def power_off(self) -> None:
        """The link goes first, so that no other host hears its connections close."""
        if self._unshare is None:
            return
        unshare, self._unshare = self._unshare, None
        try:
            self._switch.unplug(self.name)
        finally:
            unshare.communicate()

    def cut_link(self) -> None:
        self._switch.forward(self.name, False)

    def mend_link(self) -> None:
        self._switch.forward(self.name, True)

    def shape(self, bits_per_second: float | None) -> None:
        """Limits the link in each direction; None lifts the limit."""
        if bits_per_second is not None or self._bits_per_second is not None:
            self._switch.shape(self.name, bits_per_second)
            # What fq_codel, the usual default, aims for. Not every kernel has that.
            self.run(*shaping("eth0", bits_per_second, queue_ms=5))
        self._bits_per_second = bits_per_second

    def received_bytes(self) -> int:
        """Since it was switched on, with packet headers."""
        return int((self._proc / "net/dev").read_text().split("eth0:")[1].split()[0])

    def wrapper(self) -> list[str]:
        """Words to put before a command, to run it here. The first process only waits for it."""
        variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
        namespaces = ["--net", "--pid", "--mount", "--uts", "--ipc"]
        return ["nsenter", "--target", self._proc.name, *namespaces, "env", *variables]

    def run(self, *words: Any) -> None:
        subprocess.run([*self.wrapper(), *map(str, words)], check=True)

    def network_namespace(self) -> Path:
        return self._proc / "ns/net"

    def processes(self) -> list[psutil.Process]:
        """The living ones, but for those of the host itself: its first process, and sshd's."""
        namespace = os.readlink(self._proc / "ns/pid")
        found = []
        for pid in set(psutil.pids()) - {int(self._proc.name)}:
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/ns/pid") != namespace:
                    continue
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE and "sshd" not in process.name():
                    found.append(process)
        return found

    def process_with(self, word: str, index: int) -> psutil.Process | None:
        """The newest whose command line has `word`, or a path that ends in it, at `index`.

        A host whose link was cut keeps its part of the abandoned job for some seconds.
        """
        started: dict[psutil.Process, float] = {}
        for process in self.processes():
            with contextlib.suppress(psutil.Error, IndexError):
                if Path(process.cmdline()[index]).name == word:
                    started[process] = process.create_time()
        return max(started, key=started.__getitem__, default=None)

    def leftovers(self) -> list[str]:
        """The processes, sockets and temporary files that a host at rest does not have."""
        found = [f"file {path}" for path in sorted(self._temporary_files() - self._at_boot)]
        found += self._sockets()
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found.append(f"{process.status()} process {' '.join(process.cmdline())[:200]}")
        return [f"{self.name}: {each}" for each in found]

    def _temporary_files(self) -> set[str]:
        return {
            f"/{folder}/{name}"
            for folder in ("tmp", "dev/shm")
            for name in os.listdir(self._proc / "root" / folder)
        }

    def _sockets(self) -> list[str]:
        def rows(table: str) -> list[list[str]]:
            lines = (self._proc / "net" / table).read_text().splitlines()
            return [line.split() for line in lines[1:]]

        # A TCP socket without an inode is closed, and only waits for the kernel to forget it.
        return [f"socket {row[7]}" for row in rows("unix") if len(row) > 7] + [
            f"socket {row[1]}" for row in rows("tcp") if row[9] != "0" and row[1][-4:] != "0016"
        ]
