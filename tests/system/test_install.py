"""Each way to install does the main job, for an ordinary user who cannot see the checkout."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import graphs
from harness import assert_same, infer, unsplit
from hosts import Cluster, why_unavailable
from hosts.host import DISK
from server import ROOT, Server
from zoo import download

NOBODY = 65534
pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


def check(*words, **options):
    return subprocess.check_output(list(map(str, words)), text=True, **options)


@pytest.fixture(scope="module")
def packages():
    download("Xenova/all-MiniLM-L6-v2", "config.json")
    return check(ROOT / "deploy" / "package.sh").splitlines()


@pytest.fixture
def home():
    if reason := why_unavailable():
        pytest.skip(f"NOT TESTED: {reason}")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def as_stranger(home, *variables):
    """Words to put before a command."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT]
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    clean = ["env", "-C", home, *variables, f"HOME={home}", "PATH=/usr/local/bin:/usr/bin:/bin"]
    return list(map(str, [*hide, *user, *clean]))


def assert_does_the_main_job(home, prefix):
    stranger, program = as_stranger(home, "-i"), prefix / "bin" / "stagepipe"
    assert re.search(r"build \w+.*Open MPI.*ONNX Runtime", check(*stranger, program, "--version"))
    model, inputs = graphs.perceptron(home / "model.onnx"), {"x": graphs.floats(3, 64)}
    with Server(model, ranks=3, wrapper=stranger, program=program) as server:
        assert_same(infer(server, inputs), unsplit(model)(inputs))
    # ONNX Runtime's telemetry would have left its store here.
    assert not list(home.glob(".cache/Microsoft"))
    assert "ONNX Runtime 1.32" in check(*stranger, program, "--version")
    assert (prefix / "lib/stagepipe/LICENSE").exists()
    mpirun = [prefix / "bin" / "mpirun", "-n", 2, "--oversubscribe", "--mca", "btl", "self,sm"]
    assert "2 of 2 match" in check(
        *stranger, *mpirun, program, "run", model, "--random", 2, "--verify"
    )


def test_the_conda_package(packages, home):
    channels = ["--override-channels", "-c", f"file://{packages[0]}", "-c", "conda-forge"]
    micromamba = ROOT / ".toolchain-package" / "bin" / "micromamba"
    place = ["--root-prefix", home / "mamba", "--prefix", home / "env"]
    trust = ["--ssl-verify", os.environ["SSL_CERT_FILE"]] if "SSL_CERT_FILE" in os.environ else []
    check(micromamba, "create", "--yes", *trust, *channels, *place, "stagepipe")
    assert_does_the_main_job(home, home / "env")


def test_the_archive_runs_wherever_it_is_moved(packages, home):
    check("tar", "-xf", packages[1], "-C", home)
    (prefix,) = home.iterdir()
    assert_does_the_main_job(home, prefix.rename(home / "moved"))


def test_the_archive_runs_on_two_hosts(packages, home):
    model, inputs = graphs.perceptron(home / "model.onnx"), {"x": graphs.floats(3, 64)}
    with Cluster(2) as cluster:
        for host in cluster.hosts:
            check("tar", "-xf", packages[1], "-C", host.disk / "home", "--strip-components=1")
        with cluster.serve(cluster.put(model), program=DISK / "home/bin/stagepipe") as server:
            assert [rank["host"] for rank in server.ranks()] == ["host0", "host1"]
            assert_same(infer(server, inputs), unsplit(model)(inputs))


def test_the_quickstart_in_a_clone_of_a_git_url(home):
    download("Xenova/all-MiniLM-L6-v2", "config.json")
    check("git", "clone", "--quiet", f"file://{ROOT}", home / "clone")
    check("chown", "-R", f"{NOBODY}:{NOBODY}", home)
    said = check(*as_stranger(home), "clone/deploy/quickstart.sh")
    assert "All 6 answers match" in said
    assert re.search(r"Paris.*tokens a second", said, re.S)
