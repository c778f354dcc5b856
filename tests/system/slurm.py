"""Slurm on the test hosts. Its daemons end when the hosts do."""

import subprocess

from harness import eventually
from hosts.host import DISK

TOOLS = ("slurmctld", "slurmd", "sbatch")
SETTINGS = ["env", f"SLURM_CONF={DISK}/slurm.conf"]


def start(cluster):
    nodes = "".join(f"NodeName={host.name} NodeAddr={host.address}\n" for host in cluster.hosts)
    for host in cluster.hosts:
        # Nothing outside can reach these hosts, so they go without authentication.
        (host.disk / "slurm.conf").write_text(
            f"""ClusterName=test
            SlurmctldHost={cluster.first.name}({cluster.first.address})
            AuthType=auth/none
            CredType=cred/none
            ProctrackType=proctrack/linuxproc
            StateSaveLocation={DISK}/slurmctld
            SlurmdSpoolDir={DISK}/slurmd
            SlurmctldLogFile={DISK}/slurmctld.log
            SlurmdLogFile={DISK}/slurmd.log
            {nodes}
            PartitionName=all Nodes=ALL Default=YES
            """
        )
    cluster.first.run(*SETTINGS, "slurmctld")
    for host in cluster.hosts:
        host.run(*SETTINGS, "slurmd")
    sinfo = [*cluster.first.wrapper(), *SETTINGS, "sinfo", "--noheader", "--format", "%D %t"]
    eventually(
        lambda: (
            subprocess.check_output(sinfo, text=True).split() == [str(len(cluster.hosts)), "idle"]
        )
    )
