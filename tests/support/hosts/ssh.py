"""Throw-away keys and settings, with which every test host may log in to every other."""

import shutil
import subprocess
from pathlib import Path

# Where boot.sh shows the folder on each host.
FOLDER = Path("/run/ssh")


def write_folder(folder: Path, addresses: dict[str, str], environment: dict[str, str]) -> None:
    """`folder`/bin/ssh is the real client, told to read these settings and none of the user's."""
    (folder / "bin").mkdir(parents=True)
    for key in ("host_key", "user_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
    (folder / "sshd_config").write_text(
        f"""HostKey {FOLDER}/host_key
        AuthorizedKeysFile {FOLDER}/user_key.pub
        AuthenticationMethods publickey
        PermitRootLogin prohibit-password
        PermitUserRC no
        StrictModes no
        AddressFamily inet
        PidFile /run/sshd.pid
        LogLevel ERROR
        SetEnv {" ".join(f'"{name}={value}"' for name, value in environment.items())}
        """
    )
    (folder / "ssh_config").write_text(
        f"""IdentityFile {FOLDER}/user_key
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {FOLDER}/known_hosts
        GlobalKnownHostsFile /dev/null
        UpdateHostKeys no
        KexAlgorithms curve25519-sha256
        """
        + "".join(f"Host {name}\nHostName {address}\n" for name, address in addresses.items())
    )
    client = folder / "bin" / "ssh"
    client.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {FOLDER}/ssh_config "$@"\n')
    client.chmod(0o755)
