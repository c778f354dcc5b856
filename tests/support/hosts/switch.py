"""A bridge in a network namespace of its own."""

import subprocess


def shaping(device: str, bits_per_second: float | None, queue_ms: int) -> list[str]:
    """The command that limits what leaves `device`, or lifts the limit."""
    replace = ["tc", "qdisc", "replace", "dev", device, "root"]
    if bits_per_second is None:
        return [*replace, "pfifo"]
    # The bucket holds a whole offloaded packet, and covers a timer that fires 2 ms late.
    burst = max(72_000, int(bits_per_second / 8 * 0.002))
    limits = f"rate {bits_per_second:.0f}bit burst {burst} latency {queue_ms}ms"
    return [*replace, "tbf", *limits.split()]


class Switch:
    def __init__(self) -> None:
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo up; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout is not None
        if not self._holder.stdout.readline():
            self.close()
            raise RuntimeError("cannot make a network namespace")
        self._run("ip", "link", "add", "switch", "up", "type", "bridge")

    def plug(self, port: str, pid: int, mac: str) -> None:
        """Gives the network namespace of `pid` an eth0 that leads to `port`."""
        peer = f"peer name eth0 address {mac} netns {pid}"
        self._run(*f"ip link add {port} up master switch type veth {peer}".split())

    def unplug(self, port: str) -> None:
        self._run("ip", "link", "delete", port)

    def forward(self, port: str, forwards: bool) -> None:
        """A port that does not forward keeps its carrier, so its host is told nothing."""
        self._run("ip", "link", "set", port, *(["master", "switch"] if forwards else ["nomaster"]))

    def shape(self, port: str, bits_per_second: float | None) -> None:
        self._run(*shaping(port, bits_per_second, queue_ms=50))

    def close(self) -> None:
        self._holder.communicate()

    def _run(self, *words: str) -> None:
        subprocess.run(["nsenter", "--target", str(self._holder.pid), "--net", *words], check=True)
