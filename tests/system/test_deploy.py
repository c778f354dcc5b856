"""The samples in deploy/samples, as far as they can run without a container engine or systemd."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import yaml

import graphs
import sleeper
import slurm
from harness import assert_same, call, eventually
from hosts import Cluster, why_unavailable
from hosts.host import DISK
from server import BUILD, ROOT, STAGEPIPE, Server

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


def test_the_mpi_jobs_launcher_starts_its_ranks_and_passes_its_probe(cluster, path):
    job = next(yaml.safe_load_all((SAMPLES / "mpijob.yaml").read_text()))["spec"]
    (launcher,) = job["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"]
    words = launcher["args"]
    words[words.index("--hostfile") + 1] = cluster.hostfile
    del words[words.index("--listen") : words.index("--listen") + 2]  # It stays on loopback here.
    variables = {each["name"]: each.get("value", "secret" * 4) for each in launcher["env"]}
    asked = ["ssh", "-G", *variables["PRTE_MCA_plm_ssh_args"].split(), "worker"]
    assert "serveraliveinterval 3\n" in subprocess.check_output(asked, text=True)
    assert job["runPolicy"]["backoffLimit"] > 1000
    model, wrapper = cluster.put(graphs.perceptron(path)), cluster.first.wrapper()
    with Server(model, *words, environment=variables, wrapper=wrapper) as server:
        assert server.get(launcher["readinessProbe"]["httpGet"]["path"]) == {"ready": True}
        key = {"Authorization": "Bearer " + variables["STAGEPIPE_API_KEY"]}
        ranks = call(server, "GET", "/api/v1/memory", None, key)[1]["ranks"]
        assert (
            len({rank["host"] for rank in ranks})
            == 1 + job["mpiReplicaSpecs"]["Worker"]["replicas"]
        )
        assert call(server, "POST", "/api/v1/stop", None, key)[0] == 200


def test_systemd_accepts_the_unit(tmp_path):
    need("systemd-analyze")
    text = (SAMPLES / "stagepipe.service").read_text()
    unit = tmp_path / "stagepipe.service"
    unit.write_text(text.replace("/opt/stagepipe/build/bin/stagepipe", os.path.abspath(STAGEPIPE)))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr
