"""The samples in deploy/samples, as far as they can run without a container engine or systemd."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import graphs
import sleeper
import slurm
from harness import assert_same, eventually
from hosts import Cluster, why_unavailable
from hosts.host import DISK
from server import BUILD, ROOT, STAGEPIPE

pytestmark = pytest.mark.full

SAMPLES = ROOT / "deploy" / "samples"


def need(*tools):
    if missing := [tool for tool in tools if shutil.which(tool) is None]:
        pytest.skip(f"NOT TESTED: {', '.join(missing)} must be installed")


@pytest.fixture
def cluster():
    if reason := why_unavailable():
        pytest.skip(f"NO TEST HOSTS, NOT TESTED: {reason}")
    with Cluster() as cluster:
        yield cluster


def test_the_hostfile_places_ranks_in_order(cluster, path):
    text = (SAMPLES / "hostfile").read_text()
    for name, host in zip(("this-host", "second-host", "big-host"), cluster.hosts, strict=False):
        text = text.replace(name, host.name)
    (cluster.first.disk / cluster.hostfile.name).write_text(text)
    with cluster.serve(cluster.put(graphs.perceptron(path))) as server:
        assert [rank["host"] for rank in server.ranks()] == ["host0", "host1", "host2", "host2"]


def test_the_slurm_job_finishes_though_a_rank_is_killed(cluster, path):
    need(*slurm.TOOLS)
    cases = sleeper.with_weights(path)
    inputs, outputs = cluster.first.disk / "in", cluster.first.disk / "out"
    inputs.mkdir()
    for number, (x, _) in enumerate(cases):
        np.save(inputs / f"{number}.npy", x)
    for host in cluster.hosts:
        (host.disk / "home" / ".toolchain").symlink_to(ROOT / ".toolchain")
        (host.disk / "home" / "build").symlink_to(BUILD)
    slurm.start(cluster)

    variables = [f"STAGEPIPE_HOME={DISK}/home"]
    variables += ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
    sbatch = ["sbatch", "--wait", "--output", DISK / "job.log", SAMPLES / "slurm-job.sh"]
    arguments = [cluster.put(path), DISK / "in", DISK / "out", *sleeper.OP_LIBRARY]
    job = subprocess.Popen(
        [*cluster.first.wrapper(), *slurm.SETTINGS, *variables, *sbatch, *arguments]
    )
    try:
        eventually(lambda: any(outputs.glob("*.npz")), 60)
        finished = {file: file.stat().st_mtime_ns for file in outputs.glob("*.npz")}
        cluster.hosts[2].process_with("run", 1).kill()
        assert job.wait(120) == 0
    finally:
        log = (cluster.first.disk / "job.log").read_text()
        print(log)
    assert "attempt 1 ended" in log
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    for number, (_, y) in enumerate(cases):
        assert_same(dict(np.load(outputs / f"{number}.npz")), {"y": y})


def test_systemd_accepts_the_unit(tmp_path):
    need("systemd-analyze")
    text = (SAMPLES / "stagepipe.service").read_text()
    unit = tmp_path / "stagepipe.service"
    unit.write_text(text.replace("/opt/stagepipe/build/bin/stagepipe", os.path.abspath(STAGEPIPE)))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr
